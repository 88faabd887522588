package forwarder

import (
	"fmt"
	"reflect"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Request is a write as it travels to the leader. A message on channel.Requests
// is any number of encoded requests, one after another.
type Request struct {
	// ID is the same each time that the write is sent.
	ID journal.RequestID
	// OldestPending is the lowest sequence number that the sender still waits
	// for, so it is never above ID.Sequence. The deduplication table drops the
	// outcomes below it.
	OldestPending journal.Sequence
	// Retry is the application's own ID for the write, or nil if it gave none.
	Retry  *journal.Retry
	Caller auth.Caller
	// Body has one of the types in bodyKinds.
	Body proto.Message
	// Compressed goes with a body that is a Txn.
	Compressed mvcc.CompressedPuts
}

// kindCompressedTxn is the kind of a Txn that is followed by its CompressedPuts. It needs wire.Format2.
const kindCompressedTxn = 0x80

// bodyKinds lists the types that a body may have. A type's position in the list
// is sent as its kind, so new types go at the end. Put and DeleteRange travel as
// a Txn, a Member publishes its sender's name and client URLs, and an
// InternalRaftRequest changes users or roles, or turns auth on or off.
var bodyKinds = []proto.Message{
	(*pb.TxnRequest)(nil), (*pb.CompactionRequest)(nil),
	(*pb.LeaseGrantRequest)(nil), (*pb.LeaseRevokeRequest)(nil), (*pb.LeaseKeepAliveRequest)(nil),
	(*pb.AlarmRequest)(nil), (*pb.Member)(nil),
	(*pb.MemberAddRequest)(nil), (*pb.MemberRemoveRequest)(nil), (*pb.MemberUpdateRequest)(nil), (*pb.MemberPromoteRequest)(nil),
	(*pb.InternalRaftRequest)(nil), (*EncodedLogin)(nil),
}

// EncodedLogin is a body that holds an encoded auth.Login. etcd has no message for that.
type EncodedLogin = wrapperspb.BytesValue

// LoginBody returns the body of a write that tells every member of a new simple token.
func LoginBody(l auth.Login) proto.Message {
	var w wire.Writer
	l.Encode(&w)
	return &EncodedLogin{Value: w}
}

func kindOf(body proto.Message) byte {
	kind := slices.IndexFunc(bodyKinds, func(b proto.Message) bool { return reflect.TypeOf(b) == reflect.TypeOf(body) })
	if kind < 0 {
		panic(fmt.Sprintf("forwarder: %T is not a write", body))
	}
	return byte(kind)
}

// newBody returns an empty body of a kind, or nil if the kind is unknown.
func newBody(kind byte) proto.Message {
	if int(kind) >= len(bodyKinds) {
		return nil
	}
	return bodyKinds[kind].ProtoReflect().New().Interface()
}

// encode appends the request to w. size must come from proto.Size(req.Body),
// which also leaves in the body the cached sizes that marshalling relies on here.
func (req *Request) encode(w *wire.Writer, size int) (err error) {
	req.ID.Encode(w)
	w.Uint(uint64(req.ID.Sequence - req.OldestPending))
	w.Bool(req.Retry != nil)
	if req.Retry != nil {
		req.Retry.Encode(w)
	}
	req.Caller.Encode(w)
	if req.Compressed != nil {
		w.Byte(kindCompressedTxn)
	} else {
		w.Byte(kindOf(req.Body))
	}
	w.Count(size)
	*w, err = proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(*w, req.Body)
	if req.Compressed != nil {
		var sizes wire.Writer
		req.Compressed.Encode(&sizes, req.Body.(*pb.TxnRequest))
		w.Bytes(sizes)
	}
	return err
}

// DecodeRequest reads the next request of a message, and reports whether it is
// well formed. If known says that the receiver already has the request, the body
// is left empty, which saves unmarshalling a large write each time it is resent.
func DecodeRequest(r *wire.Reader, known func(journal.RequestID) bool) (req Request, ok bool) {
	req.ID = journal.DecodeRequestID(r)
	behind := journal.Sequence(r.Uint())
	if behind >= req.ID.Sequence {
		r.Fail()
	}
	req.OldestPending = req.ID.Sequence - behind
	if r.Bool() {
		req.Retry = journal.DecodeRetry(r)
	}
	req.Caller = auth.DecodeCaller(r)
	kind, data := r.Byte(), r.Bytes()
	var sizes []byte
	if kind == kindCompressedTxn {
		req.Body, sizes = new(pb.TxnRequest), r.Bytes()
	} else {
		req.Body = newBody(kind)
	}
	switch {
	case r.Failed() || req.Body == nil:
		return req, false
	case known(req.ID):
		return req, true
	case proto.Unmarshal(data, req.Body) != nil:
		return req, false
	case kind != kindCompressedTxn:
		return req, true
	}
	r = wire.NewReader(sizes)
	req.Compressed = mvcc.DecodeCompressedPuts(r, req.Body.(*pb.TxnRequest))
	return req, r.Finish() == nil
}

// Hint is the answer, on channel.Hint, of a member that was sent requests but does not lead.
type Hint struct {
	Term raftimpl.Term
	// Leader is zero if that member knows of none.
	Leader raftimpl.NodeID
}

// Encode returns the hint as a message.
func (h Hint) Encode() []byte {
	var w wire.Writer
	w.Uint(uint64(h.Term))
	w.Uint(uint64(h.Leader))
	return w
}

func decodeHint(payload []byte) (Hint, error) {
	r := wire.NewReader(payload)
	h := Hint{Term: raftimpl.Term(r.Uint()), Leader: raftimpl.NodeID(r.Uint())}
	return h, r.Finish()
}
