package rpc

import (
	"bytes"
	"math/rand/v2"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

func randomResponse(r *rand.Rand, depth int) *pb.TxnResponse {
	txn := &pb.TxnResponse{Header: &pb.ResponseHeader{Revision: r.Int64N(3)}, Succeeded: r.IntN(2) == 0}
	for range r.IntN(4) {
		if depth > 0 && r.IntN(2) == 0 {
			txn.Responses = append(txn.Responses, &pb.ResponseOp{Response: &pb.ResponseOp_ResponseTxn{ResponseTxn: randomResponse(r, depth-1)}})
			continue
		}
		found := &pb.RangeResponse{Count: r.Int64N(3), More: r.IntN(2) == 0}
		for i := range r.IntN(30) {
			found.Kvs = append(found.Kvs, &mvccpb.KeyValue{Key: []byte{byte(i)}, Value: bytes.Repeat([]byte{'v'}, r.IntN(200)), Version: r.Int64N(3)})
		}
		txn.Responses = append(txn.Responses, &pb.ResponseOp{Response: &pb.ResponseOp_ResponseRange{ResponseRange: found}})
	}
	return txn
}

func TestPiecesAreSmallAndDecodeToTheResponse(t *testing.T) {
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		response, limit := randomResponse(r, 3), 1+r.IntN(1000)
		want, got := proto.Clone(response), new(pb.TxnResponse)
		chunks, err := encodeInChunks(response, limit)
		if err == nil {
			err = proto.Unmarshal(bytes.Join(chunks, nil), got)
		}
		if err != nil || !proto.Equal(got, want) || !proto.Equal(response, want) {
			t.Fatalf("seed %d: %v became %v, with the error %v", seed, want, got, err)
		}
		for _, chunk := range chunks {
			if len(chunk) > max(limit, 200)+16 {
				t.Fatalf("seed %d: a chunk has %d bytes, with a limit of %d", seed, len(chunk), limit)
			}
		}
	}
}
