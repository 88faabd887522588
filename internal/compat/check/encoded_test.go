package check

import (
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func TestOnlyATxnThatIsFarTooDeepIsRefusedEncoded(t *testing.T) {
	txn := &pb.TxnRequest{}
	for depth := 1; depth < 310; depth++ {
		txn = &pb.TxnRequest{Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestTxn{RequestTxn: txn}}}}
		encoded, err := proto.Marshal(txn)
		if err != nil {
			t.Fatal(err)
		}
		for _, maxOps := range []int{128, 300} {
			if _, err := EncodedTxn(encoded, maxOps); (err != nil) != (depth > decodedOps && Txn(txn, maxOps) != nil) {
				t.Errorf("at depth %d, with %d operations allowed, got %v", depth, maxOps, err)
			}
		}
	}
}

func TestAllDepthsOfATxnShareOneLimit(t *testing.T) {
	txn := &pb.TxnRequest{Success: []*pb.RequestOp{{}}}
	for range 14 {
		inner := []*pb.RequestOp{{Request: &pb.RequestOp_RequestTxn{RequestTxn: txn}}}
		txn = &pb.TxnRequest{Success: inner, Failure: inner}
		encoded, err := proto.Marshal(txn)
		if err != nil {
			t.Fatal(err)
		}
		parts := len(slices.Collect(mvcc.Operations(txn)))
		if _, err := EncodedTxn(encoded, 128); (err != nil) != (parts > maxParts) {
			t.Errorf("with %d operations, got %v", parts, err)
		}
	}
}

// FuzzEncodedTxn requires that no part which the decoder makes goes uncounted.
func FuzzEncodedTxn(f *testing.F) {
	put := mvcc.PutTxn(&pb.PutRequest{Key: []byte("k"), Value: []byte{2<<3 | 2, 0}, Lease: 7})
	txn := put
	for range 4 {
		inner := &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: txn}}
		txn = &pb.TxnRequest{Compare: []*pb.Compare{{}, {Key: []byte("k")}}, Success: []*pb.RequestOp{{}, inner}, Failure: []*pb.RequestOp{inner, put.Success[0]}}
		encoded, err := proto.Marshal(txn)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(encoded)
		f.Add(encoded[:len(encoded)/2])
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		size, err := EncodedTxn(encoded, 128)
		got, txn := size/PartBytes, &pb.TxnRequest{}
		if err != nil || proto.Unmarshal(encoded, txn) != nil {
			return
		}
		want := len(txn.Compare)
		for op := range mvcc.Operations(txn) {
			want += 1 + len(op.GetRequestTxn().GetCompare())
		}
		if got < int64(want) || got > int64(len(encoded)/2) {
			t.Errorf("counted %d parts of %d", got, want)
		}
	})
}
