// Package sequencer takes a write from the member that got it to the journal's
// leader, decides it there, and logs the decision. It knows nothing of gRPC or
// of responses: a sender gets its outcome from its own journal.
package sequencer

import (
	"fmt"
	"reflect"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// request is a write as the leader gets it.
type request struct {
	id      journal.RequestID
	settled journal.Sequence
	retry   *journal.Retry
	caller  auth.Caller
	body    proto.Message
}

// bodies are the kinds of body. Their positions are part of the peer protocol.
var bodies = []proto.Message{
	(*pb.TxnRequest)(nil), (*pb.CompactionRequest)(nil),
	(*pb.LeaseGrantRequest)(nil), (*pb.LeaseRevokeRequest)(nil), (*pb.LeaseKeepAliveRequest)(nil),
	(*pb.AlarmRequest)(nil), (*pb.Member)(nil),
	(*pb.MemberAddRequest)(nil), (*pb.MemberRemoveRequest)(nil), (*pb.MemberUpdateRequest)(nil), (*pb.MemberPromoteRequest)(nil),
	(*pb.InternalRaftRequest)(nil), (*loginBody)(nil),
}

func kindOf(body proto.Message) byte {
	kind := slices.IndexFunc(bodies, func(b proto.Message) bool { return reflect.TypeOf(b) == reflect.TypeOf(body) })
	if kind < 0 {
		panic(fmt.Sprintf("sequencer: %T is not a write", body))
	}
	return byte(kind)
}

func newBody(kind byte) proto.Message {
	if int(kind) >= len(bodies) {
		return nil
	}
	return bodies[kind].ProtoReflect().New().Interface()
}

// encode is given the body's size, which proto.Size has cached in it.
func (req *request) encode(w *wire.Writer, size int) (err error) {
	req.id.Encode(w)
	w.Uint(uint64(req.id.Sequence - req.settled))
	if w.Bool(req.retry != nil); req.retry != nil {
		req.retry.Encode(w)
	}
	req.caller.Encode(w)
	w.Byte(kindOf(req.body))
	w.Count(size)
	*w, err = proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(*w, req.body)
	return err
}

// decodeRequest spares itself the body of a request that is known already.
func decodeRequest(r *wire.Reader, known func(journal.RequestID) bool) (req request, ok bool) {
	req.id = journal.DecodeRequestID(r)
	behind := journal.Sequence(r.Uint())
	if req.settled = req.id.Sequence - behind; behind >= req.id.Sequence {
		r.Fail()
	}
	if r.Bool() {
		req.retry = journal.DecodeRetry(r)
	}
	req.caller = auth.DecodeCaller(r)
	req.body = newBody(r.Byte())
	data := r.Bytes()
	return req, !r.Failed() && req.body != nil && (known(req.id) || proto.Unmarshal(data, req.body) == nil)
}
