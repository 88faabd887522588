package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/node"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/service"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// clients is what the simulated clients remember.
type clients struct {
	// writes finds a write by its identity.
	writes map[any]*write
	// retriable are the writes that have IDs of their own.
	retriable []*write
	values    int
}

// write is a request that goes through the log, with what the model made of it.
type write struct {
	body  proto.Message
	retry *request.RetryID

	// against is the revision that the write ran against, or zero until it is decided, and after is the revision that it left.
	against, after mvcc.Revision
	err            error
	response       string
	ttl            int64

	// applied says that a member which waited for the outcome has got it, and answered that its service has returned it.
	applied, answered bool
	refusal           error // of the last attempt
}

// submit has a client send a write to the member's services, and holds the answer to the model.
func (n *simNode) submit(req *write) *write {
	w, member := n.w, n.parts
	w.clients.writes[identity(req.body)] = req
	var ctx context.Context = simulatedDeadline{context.Background(), w.sim.Now().Add(2 * request.DefaultTimeout(simElection))}
	if req.retry != nil {
		ctx = request.WithRetryID(ctx, *req.retry)
	}
	n.calls.start(func() {
		got, err := callService(ctx, &member.Services, clientMessage(req.body))
		switch {
		case isRefusal(err):
			req.refusal = err
		case err == nil && n.hasRemovedItself(req):
			// Its request may never have been decided, if another removed it first.
			req.answered = true
		case req.against == 0 || !errors.Is(err, req.err):
			w.fatalf("%v ended with %v, but the model has %+v", req.body, err, req)
		case err == nil && got != req.expectedAnswer():
			w.fatalf("node %v answered %v with %s\nand the model with %s", n.id, req.body, got, req.expectedAnswer())
		default:
			req.answered = true
			w.reached[fmt.Sprintf("answer to %T", clientMessage(req.body))]++
		}
	})
	return req
}

// hasRemovedItself reports whether a request asks for this member's own removal, and that has come about.
func (n *simNode) hasRemovedItself(req *write) bool {
	removal, ok := req.body.(*pb.MemberRemoveRequest)
	return ok && removal.ID == uint64(n.id) && n.w.model.member(n.id) < 0
}

// isRefusal reports whether an error says nothing of the state that a write ran against.
func isRefusal(err error) bool {
	refusals := []error{journal.ErrTooManyRequests, journal.ErrRetryTooOld, journal.ErrRetryFromFuture, service.ErrUnhealthy}
	return isUnanswered(err) || slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) })
}

// clientMessage returns a request as a client sends it. The model, like the log, has a lone put or delete as a Txn.
func clientMessage(body proto.Message) proto.Message {
	if txn, ok := body.(*pb.TxnRequest); ok && len(txn.Compare) == 0 && len(txn.Success) == 1 {
		if put := txn.Success[0].GetRequestPut(); put != nil {
			return put
		}
		if del := txn.Success[0].GetRequestDeleteRange(); del != nil {
			return del
		}
	}
	return body
}

// identity is what a request and the body that is forwarded for it have in common. A member
// compresses a copy of a Txn, which still shares the bytes of its keys.
func identity(body proto.Message) any {
	if txn, ok := body.(*pb.TxnRequest); ok {
		for op := range mvcc.Operations(txn) {
			if put := op.GetRequestPut(); put != nil {
				return &put.Key[0]
			}
		}
	}
	return clientMessage(body)
}

// callService makes the call that a message is for, and returns its response as expectedAnswer spells it.
func callService(ctx context.Context, s *node.Services, message proto.Message) (answer string, err error) {
	asTxn := func(h *pb.ResponseHeader, op *pb.ResponseOp) string {
		return showTxn(&pb.TxnResponse{Header: h, Succeeded: true, Responses: []*pb.ResponseOp{op}})
	}
	switch req := message.(type) {
	case *pb.PutRequest:
		resp, err := s.KV.Put(ctx, req)
		return asTxn(resp.GetHeader(), &pb.ResponseOp{Response: &pb.ResponseOp_ResponsePut{ResponsePut: resp}}), err
	case *pb.DeleteRangeRequest:
		resp, err := s.KV.DeleteRange(ctx, req)
		return asTxn(resp.GetHeader(), &pb.ResponseOp{Response: &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: resp}}), err
	case *pb.TxnRequest:
		resp, err := s.KV.Txn(ctx, req)
		return showTxn(resp), err
	case *pb.CompactionRequest:
		resp, err := s.KV.Compact(ctx, req)
		return showAnswer(resp.GetHeader().GetRevision(), 0), err
	case *pb.LeaseGrantRequest:
		resp, err := s.Leases.Grant(ctx, req)
		return showAnswer(resp.GetHeader().GetRevision(), resp.GetTTL()), err
	case *pb.LeaseKeepAliveRequest:
		resp, err := s.Leases.Renew(ctx, req)
		return showAnswer(resp.GetHeader().GetRevision(), resp.GetTTL()), err
	case *pb.LeaseRevokeRequest:
		resp, err := s.Leases.Revoke(ctx, req)
		return showAnswer(resp.GetHeader().GetRevision(), 0), err
	case *pb.AlarmRequest:
		resp, err := s.Cluster.Alarm(ctx, req)
		return showAnswer(resp.GetHeader().GetRevision(), 0), err
	case *pb.MemberAddRequest:
		_, err = s.Membership.Add(ctx, req)
	case *pb.MemberPromoteRequest:
		_, err = s.Membership.Promote(ctx, req)
	case *pb.MemberRemoveRequest:
		_, err = s.Membership.Remove(ctx, req)
	default:
		err = fmt.Errorf("no service takes a %T", message)
	}
	return "", err
}

func (req *write) expectedAnswer() string {
	if _, isTxn := req.body.(*pb.TxnRequest); isTxn || changesMembers(req) {
		return req.response
	}
	return showAnswer(int64(req.after), req.ttl)
}

func showAnswer(revision, ttl int64) string { return fmt.Sprintf("revision %d, TTL %d", revision, ttl) }

// forwarderTap tells the model which write each request ID stands for, and holds each outcome to the model.
type forwarderTap struct {
	request.Forwarder
	node   *simNode
	client journal.Sender
	// submitted counts writes as the forwarder numbers them.
	submitted journal.Sequence
}

func (tap *forwarderTap) Submit(sent *forwarder.Write) {
	w := tap.node.w
	// A member also writes for itself, when it joins.
	req := cmp.Or(w.clients.writes[identity(sent.Body)], &write{body: sent.Body})
	if sent.Compressed != nil {
		w.reached["value compressed"]++
	}
	tap.submitted++
	w.model.sent[journal.RequestID{Sender: tap.client, Sequence: tap.submitted}] = req
	done := sent.Done
	sent.Done = func(o journal.Outcome, v *journal.View) {
		if !isRefusal(o.Err) {
			if req.against == 0 || o.Revision != req.against || !errors.Is(o.Err, req.err) || o.TTL != req.ttl {
				w.fatalf("%v was answered %+v, but the model has %+v", req.body, o, req)
			}
			req.applied = true
		}
		done(o, v)
	}
	tap.Forwarder.Submit(sent)
}

// newRetryID returns an application's ID for a write, which it created a moment ago.
func (w *world) newRetryID() *request.RetryID {
	created := w.sim.Now().Add(-w.within(time.Second)).Truncate(time.Millisecond)
	return &request.RetryID{Client: "simulator", Request: fmt.Sprint(w.rand.Uint64()), Created: created}
}
