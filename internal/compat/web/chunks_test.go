package web

import (
	"bufio"
	"bytes"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

func TestPiecesAreTheMarshalersText(t *testing.T) {
	header := &pb.ResponseHeader{ClusterId: 1 << 63, Revision: 7}
	small, large := &mvccpb.KeyValue{Key: []byte("k"), Version: 1}, &mvccpb.KeyValue{Key: []byte("l"), Value: make([]byte, 2*chunkBytes), Lease: -1}
	ranged := &pb.RangeResponse{Header: header, Kvs: []*mvccpb.KeyValue{small, large, {}, small}, More: true, Count: 9}
	inner := &pb.TxnResponse{Header: &pb.ResponseHeader{}, Responses: []*pb.ResponseOp{{Response: &pb.ResponseOp_ResponseRange{ResponseRange: ranged}}}}
	for _, response := range []proto.Message{
		&pb.RangeResponse{Header: header},
		ranged,
		&pb.TxnResponse{Header: header, Succeeded: true, Responses: []*pb.ResponseOp{
			{Response: &pb.ResponseOp_ResponseTxn{ResponseTxn: inner}},
			{Response: &pb.ResponseOp_ResponsePut{ResponsePut: &pb.PutResponse{PrevKv: large}}},
		}},
		&pb.WatchResponse{Header: header, WatchId: 3, CancelReason: `a, "b": [c]}`, Fragment: true, Events: []*mvccpb.Event{{Type: mvccpb.Event_DELETE, Kv: small, PrevKv: large}}},
		&pb.LeaseTimeToLiveResponse{Header: header, ID: 5, GrantedTTL: 6, Keys: slices.Repeat([][]byte{[]byte("key"), nil}, chunkBytes/4)},
	} {
		var got bytes.Buffer
		p := chunkWriter{marshaler: newMarshaler(), out: bufio.NewWriter(&got)}
		p.message(response.ProtoReflect())
		want, err := p.marshaler.Marshal(response)
		if flushErr := p.out.Flush(); err != nil || p.err != nil || flushErr != nil || !bytes.Equal(got.Bytes(), want) {
			t.Errorf("%T: errors %v, %v and %v\ngot  %.300s\nwant %.300s", response, err, p.err, flushErr, &got, want)
		}
	}
}
