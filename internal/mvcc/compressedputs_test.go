package mvcc

import (
	"cmp"
	"math/rand/v2"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/wire"
	"github.com/hmetcd/hmetcd/internal/wire/wiretest"
)

func encodePuts(txn *pb.TxnRequest, puts CompressedPuts) []byte {
	var w wire.Writer
	w.Bytes(expect.Must(proto.Marshal(txn)))
	puts.Encode(&w, txn)
	return w
}

func decodePuts(data []byte) (*pb.TxnRequest, CompressedPuts, error) {
	r, txn := wire.NewReader(data), &pb.TxnRequest{}
	if err := proto.Unmarshal(r.Bytes(), txn); err != nil {
		return nil, nil, err
	}
	puts := DecodeCompressedPuts(r, txn)
	return txn, puts, r.Finish()
}

func TestACompressedTxnExpandsToTheOriginalWhichIsLeftAlone(t *testing.T) {
	shrunk := 0
	eachSeed(t, 300, func(t *testing.T, r *rand.Rand) {
		txn := (&txnMaker{r: r, head: 9}).txn(0)
		original := proto.CloneOf(txn)
		compressed, puts := CompressPuts(txn)
		sameProto(t, original, txn, original)
		expect.Equal(t, "the Txn is its own result", compressed == txn, puts == nil)
		shrunk += len(puts)

		got, gotPuts, err := decodePuts(encodePuts(compressed, puts))
		expect.Error(t, err, nil)
		var saved int64
		for op := range Operations(got) {
			if req := op.GetRequestPut(); req != nil {
				plain := expect.Must(gotPuts.Value(req).Bytes())
				expect.Equal(t, "a long value has shrunk", len(req.Value) < len(plain), len(plain) >= minCompressedBytes)
				saved += int64(len(plain) - len(req.Value))
				req.Value = plain
			}
		}
		sameProto(t, original, got, original)
		expect.Equal(t, "the bytes saved", puts.Saved(), saved)
	})
	expect.Equal(t, "many values were compressed", shrunk > 50, true)
}

func TestASizeThatDoesNotFitItsPutIsRefused(t *testing.T) {
	block := Compress([]byte(longValues[0]))
	for name, v := range map[string]Value{
		"another size than the block's": {block.stored, block.size + 1},
		"a huge size":                   {claiming(3 << 30), 3 << 30},
		"the size of the bytes":         {block.stored, int64(len(block.stored))},
		"a size with no bytes":          {nil, 200},
		"a negative size":               {block.stored, -1},
	} {
		t.Run(name, func(t *testing.T) {
			req := &pb.PutRequest{Key: []byte("k"), Value: v.stored}
			_, _, err := decodePuts(encodePuts(PutTxn(req), CompressedPuts{req: v.size}))
			expect.Error(t, err, wire.ErrMalformed)
		})
	}
}

func FuzzCompressedPuts(f *testing.F) {
	txn := PutTxn(&pb.PutRequest{Key: []byte("a"), Value: []byte("short")})
	inner := PutTxn(&pb.PutRequest{Key: []byte("b"), Value: []byte(longValues[0])})
	txn.Failure = []*pb.RequestOp{{Request: &pb.RequestOp_RequestTxn{RequestTxn: inner}}}
	wiretest.Fuzz(f, func(data []byte) error {
		_, puts, err := decodePuts(data)
		if err != nil {
			return err
		}
		for req := range puts {
			err = cmp.Or(err, expandSmall(puts.Value(req)))
		}
		return err
	}, encodePuts(txn, nil), encodePuts(CompressPuts(txn)))
}
