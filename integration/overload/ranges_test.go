//go:build overload && linux

package overload

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// The store is 400 MB.
const (
	data       = "data/"
	dataKeys   = 100_000
	valueBytes = 4000
)

func everything() *pb.RangeRequest { return &pb.RangeRequest{Key: []byte(data), RangeEnd: end(data)} }

func rangeOp(r *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}}
}

func readAll(ctx context.Context, kv pb.KVClient, r *pb.RangeRequest) error {
	got, err := kv.Range(ctx, r)
	return wantCount("keys", len(got.GetKvs()), dataKeys, err)
}

func streamAll(ctx context.Context, kv pb.KVClient, r *pb.RangeRequest) error {
	stream, err := kv.RangeStream(ctx, r)
	keys := 0
	for err == nil {
		var chunk *pb.RangeStreamResponse
		chunk, err = stream.Recv()
		keys += len(chunk.GetRangeResponse().GetKvs())
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return wantCount("keys", keys, dataKeys, err)
}

// ask sends a request whose answer is never read.
func ask(ctx context.Context, t *testing.T, conn *grpc.ClientConn, method string, r *pb.RangeRequest) {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	harness.Check(t, "opening a call", err)
	harness.Check(t, "sending a request", errors.Join(stream.SendMsg(r), stream.CloseSend()))
}

// post returns an open response to a range over everything.
func post(ctx context.Context, web harness.Web) (*http.Response, error) {
	encode := base64.StdEncoding.EncodeToString
	return web.Open(ctx, http.MethodPost, "/v3/kv/range", strings.NewReader(fmt.Sprintf(`{"key":%q,"range_end":%q}`, encode([]byte(data)), encode(end(data)))))
}

// paging reads pages of 2 MB, as Kubernetes does, until the function that it returns is called.
func (r *rig) paging(ctx context.Context, t *testing.T) (stop func()) {
	kv, done := r.dial(t, 1)[0], make(chan struct{})
	going, cancel := context.WithCancel(ctx)
	go func() {
		defer close(done)
		var worst time.Duration
		for ; going.Err() == nil; time.Sleep(200 * time.Millisecond) {
			began, page := time.Now(), everything()
			page.Limit = 500
			got, err := kv.Range(ctx, page)
			if err := wantCount("keys", len(got.GetKvs()), 500, err); err != nil {
				t.Errorf("reading a page: %v", err)
				return
			}
			worst = max(worst, time.Since(began).Round(time.Millisecond))
		}
		t.Logf("slowest page %v", worst)
	}()
	return func() { cancel(); <-done }
}

func TestRanges(t *testing.T) {
	r := start(t, 3)
	r.fill(t, data, dataKeys, valueBytes, 0)

	r.flood("whole", func(ctx context.Context, t *testing.T) {
		defer r.paging(ctx, t)()
		clients := r.dial(t, 20)
		someServed(t, crowd(t, 200, func(i int) error {
			request := everything()
			switch kv := clients[i%len(clients)]; i % 3 {
			case 0:
				got, err := kv.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{rangeOp(request)}})
				if err != nil {
					return err
				}
				return wantCount("keys", len(got.Responses[0].GetResponseRange().Kvs), dataKeys, nil)
			case 1:
				request.SortTarget, request.SortOrder = pb.RangeRequest_MOD, pb.RangeRequest_DESCEND
				fallthrough
			default:
				return readAll(ctx, kv, request)
			}
		}, tooMany))
	})

	r.flood("scans", func(ctx context.Context, t *testing.T) {
		someServed(t, crowd(t, 500, func(int) error {
			request := everything()
			request.SortTarget, request.SortOrder, request.Limit = pb.RangeRequest_VALUE, pb.RangeRequest_DESCEND, 1
			got, err := r.target.Range(ctx, request)
			return wantCount("keys", got.GetCount(), dataKeys, err)
		}, tooMany))
	})

	r.flood("streams", func(ctx context.Context, t *testing.T) {
		clients := r.dial(t, 8)
		crowd(t, len(clients), func(i int) error {
			request := everything()
			if i%4 == 0 {
				request.SortTarget = pb.RangeRequest_MOD
			}
			return streamAll(ctx, clients[i], request)
		})
	})

	r.flood("unread", func(ctx context.Context, t *testing.T) {
		defer r.paging(ctx, t)()
		sorted := everything()
		sorted.SortTarget = pb.RangeRequest_MOD
		for i, c := range r.dial(t, 20) {
			for range 40 {
				ask(ctx, t, c.Conn, pb.KV_RangeStream_FullMethodName, everything())
			}
			if i < 2 {
				ask(ctx, t, r.dial(t, 1)[0].Conn, pb.KV_RangeStream_FullMethodName, sorted)
			}
		}
		for _, c := range r.dial(t, 4) {
			ask(ctx, t, c.Conn, pb.KV_Range_FullMethodName, everything())
		}
		// Those who do read get their turn, while the others still hold their calls open.
		crowd(t, 1, func(int) error { return streamAll(ctx, r.target, everything()) })
		harness.Eventually(t, "a whole range", func() error { return readAll(ctx, r.target, everything()) })
	})

	r.flood("gateway", func(ctx context.Context, t *testing.T) {
		web := harness.Browse(t, "http://"+r.target.ClientAddress, nil)
		unread, err := post(ctx, web)
		harness.Check(t, "opening a response", err)
		defer func() { _ = unread.Body.Close() }()
		someServed(t, crowd(t, 100, func(int) error {
			response, err := post(ctx, web)
			if err != nil {
				return err
			}
			defer func() { _ = response.Body.Close() }()
			if response.StatusCode != http.StatusOK {
				text, _ := io.ReadAll(response.Body)
				return errors.New(string(text))
			}
			n, err := io.Copy(io.Discard, response.Body)
			if err == nil && n < dataKeys*valueBytes*4/3 {
				err = fmt.Errorf("got only %d bytes", n)
			}
			return err
		}, tooMany))
	})

	r.flood("multiplied", func(ctx context.Context, t *testing.T) {
		txn := &pb.TxnRequest{}
		for range 128 {
			txn.Success = append(txn.Success, rangeOp(everything()))
		}
		if crowd(t, 8, func(int) error { _, err := r.target.Txn(ctx, txn); return err }, tooLarge, tooMany) > 0 {
			t.Error("a response of 50 GB was served")
		}
	})

	r.flood("deletes", func(ctx context.Context, t *testing.T) {
		previous := make([]int, 200)
		crowd(t, len(previous), func(i int) error {
			got, err := r.Member(i).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(data), RangeEnd: end(data), PrevKv: true})
			previous[i] = len(got.GetPrevKvs())
			return err
		}, tooMany)
		total := 0
		for _, n := range previous {
			total += n
		}
		harness.Check(t, "adding up the deletes", wantCount("previous values", total, dataKeys, nil))
	})
}
