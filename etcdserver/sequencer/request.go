// Package sequencer takes a write from the member that got it to the journal's
// leader, decides it there, and logs the decision. It knows nothing of gRPC or
// of responses: a sender gets its outcome from its own journal.
package sequencer

import (
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/etcdserver/journal"
	"github.com/hmetcd/hmetcd/multiregion"
	"github.com/hmetcd/hmetcd/raftimpl/peer"
	"github.com/hmetcd/hmetcd/raftimpl/wire"
)

// The peer channels of this package.
const (
	channelRequests = multiregion.FirstUserChannel | peer.Bulk
	channelHint     = multiregion.FirstUserChannel + 1

	// FirstUserChannel is the lowest that this package leaves to others.
	FirstUserChannel = multiregion.FirstUserChannel + 4
)

// request is a write as the leader gets it.
type request struct {
	id      journal.RequestID
	settled journal.Sequence
	retry   *journal.Retry
	body    proto.Message
}

// The kinds of body. The values are part of the peer protocol.
const (
	bodyTxn byte = iota
	bodyCompact
	bodyGrant
	bodyRevoke
	bodyRenew
	bodyAlarm
	bodyPublish
)

func kindOf(body proto.Message) byte {
	switch body.(type) {
	case *pb.TxnRequest:
		return bodyTxn
	case *pb.CompactionRequest:
		return bodyCompact
	case *pb.LeaseGrantRequest:
		return bodyGrant
	case *pb.LeaseRevokeRequest:
		return bodyRevoke
	case *pb.LeaseKeepAliveRequest:
		return bodyRenew
	case *pb.AlarmRequest:
		return bodyAlarm
	case *pb.Member:
		return bodyPublish
	default:
		panic(fmt.Sprintf("sequencer: %T is not a write", body))
	}
}

func newBody(kind byte) proto.Message {
	switch kind {
	case bodyTxn:
		return &pb.TxnRequest{}
	case bodyCompact:
		return &pb.CompactionRequest{}
	case bodyGrant:
		return &pb.LeaseGrantRequest{}
	case bodyRevoke:
		return &pb.LeaseRevokeRequest{}
	case bodyRenew:
		return &pb.LeaseKeepAliveRequest{}
	case bodyAlarm:
		return &pb.AlarmRequest{}
	case bodyPublish:
		return &pb.Member{}
	default:
		return nil
	}
}

// encode is given the body's size, which proto.Size has cached in it.
func (req *request) encode(w *wire.Writer, size int) (err error) {
	req.id.Encode(w)
	w.Uint(uint64(req.id.Sequence - req.settled))
	if w.Bool(req.retry != nil); req.retry != nil {
		req.retry.Encode(w)
	}
	w.Byte(kindOf(req.body))
	w.Count(size)
	*w, err = proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(*w, req.body)
	return err
}

func decodeRequest(r *wire.Reader) (req request, ok bool) {
	req.id = journal.DecodeRequestID(r)
	behind := journal.Sequence(r.Uint())
	if req.settled = req.id.Sequence - behind; behind >= req.id.Sequence {
		r.Fail()
	}
	if r.Bool() {
		req.retry = journal.DecodeRetry(r)
	}
	req.body = newBody(r.Byte())
	data := r.Bytes()
	return req, !r.Failed() && req.body != nil && proto.Unmarshal(data, req.body) == nil
}
