//go:build overload && linux

package overload

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const tooManyOps = "etcdserver: too many operations in txn request"

func nested(txn *pb.TxnRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: txn}}
}

// chain returns Txns that each hold only the next. It is encoded from the end, for a depth that no encoder would take.
func chain(depth int) []byte {
	var backwards []byte
	for range depth {
		for _, field := range []protowire.Number{4, 2} {
			start := protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.BytesType), uint64(len(backwards)))
			slices.Reverse(start)
			backwards = append(backwards, start...)
		}
	}
	slices.Reverse(backwards)
	return backwards
}

// tree returns a Txn with so many nested ones at each level, and leaves at the last.
func tree(widths []int, leaf func() *pb.RequestOp) *pb.TxnRequest {
	txn := &pb.TxnRequest{}
	for range widths[0] {
		if len(widths) == 1 {
			txn.Success = append(txn.Success, leaf())
		} else {
			txn.Success = append(txn.Success, nested(tree(widths[1:], leaf)))
		}
	}
	return txn
}

// verbatim is sent as the given bytes, which spares this process the work.
func verbatim(encoded []byte) *pb.TxnRequest {
	txn := &pb.TxnRequest{}
	txn.ProtoReflect().SetUnknown(encoded)
	return txn
}

func TestTxns(t *testing.T) {
	r := start(t, 3)
	send := func(ctx context.Context, t *testing.T, n int, encoded []byte, refusals ...string) (served int) {
		return crowd(t, n, func(i int) error {
			_, err := r.Member(i).Txn(ctx, verbatim(encoded))
			return err
		}, refusals...)
	}
	encode := func(t *testing.T, txn *pb.TxnRequest) []byte {
		encoded, err := proto.Marshal(txn)
		harness.Check(t, "encoding a Txn", err)
		return encoded
	}

	r.flood("deep", func(ctx context.Context, t *testing.T) {
		send(ctx, t, 1000, chain(128))
		if send(ctx, t, 10, chain(129), tooManyOps)+send(ctx, t, 1000, chain(4900), tooManyOps)+send(ctx, t, 200, chain(200_000), tooManyOps) > 0 {
			t.Error("a Txn that is too deep was served")
		}
	})

	r.flood("long", func(ctx context.Context, t *testing.T) {
		millionCompares := bytes.Repeat([]byte{1<<3 | 2, 0}, 1_000_000)
		if send(ctx, t, 300, millionCompares, tooManyOps) > 0 {
			t.Error("a Txn that is too long was served")
		}
	})

	r.flood("bushy", func(ctx context.Context, t *testing.T) {
		n := 0
		puts := tree([]int{25, 25, 25}, func() *pb.RequestOp { n++; return putOp(&pb.PutRequest{Key: key("t/", n)}) })
		someServed(t, send(ctx, t, 60, encode(t, puts), tooMany))
		empty := tree([]int{23, 23, 23, 23}, func() *pb.RequestOp { return nested(&pb.TxnRequest{}) })
		if send(ctx, t, 60, encode(t, empty), tooManyOps) > 0 {
			t.Error("a Txn of 290,000 operations was served")
		}
	})

	r.flood("compares", func(ctx context.Context, t *testing.T) {
		r.fill(t, "c/", 50_000, 10, 0)
		all := &pb.Compare{Key: []byte("c/"), RangeEnd: end("c/"), Result: pb.Compare_GREATER}
		txn := tree([]int{19, 20}, func() *pb.RequestOp { return nested(&pb.TxnRequest{Compare: slices.Repeat([]*pb.Compare{all}, 40)}) })
		if send(ctx, t, 30, encode(t, txn), "etcdserver: request is too large", tooMany) > 0 {
			t.Error("760 million comparisons were made")
		}
	})

	r.flood("gateway", func(_ context.Context, t *testing.T) {
		web := harness.Browse(t, "http://"+r.target.ClientAddress, nil)
		bodies := []string{
			`{"compare":[` + strings.Repeat("{},", 900_000) + `{}]}`,
			strings.Repeat(`{"success":[{"request_txn":`, 3000) + "{}" + strings.Repeat("}]}", 3000),
		}
		served := crowd(t, 100, func(i int) error {
			page, err := web.Try(http.MethodPost, "/v3/kv/txn", bodies[i%len(bodies)])
			if err == nil && page.Status != http.StatusOK {
				err = errors.New(page.Body)
			}
			return err
		}, tooManyOps, tooMany)
		if served > 0 {
			t.Error("a Txn with too many operations was served")
		}
	})
}
