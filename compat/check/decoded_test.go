package check

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/mvcc"
)

// FuzzDecodedSize requires that no part which the decoder makes goes uncounted.
func FuzzDecodedSize(f *testing.F) {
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
		got, txn := DecodedSize(encoded)/PartBytes, &pb.TxnRequest{}
		if proto.Unmarshal(encoded, txn) != nil {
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
