package etcdserver

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/watch"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// clients do what access does for real ones, in steps, and hold every answer to the model.
type clients struct {
	reads []waitingRead
	// retriable are the requests that have IDs of their own.
	retriable []*request
	values    int
}

// request is a write, with what the model made of it.
type request struct {
	body  proto.Message
	retry *journal.Retry

	against  mvcc.Revision // zero until it is decided
	err      error
	response string
	ttl      int64

	answered bool
	refusal  error // of the last attempt
}

type waitingRead struct {
	node  *simNode
	run   *run
	round *readRound
	// committed is the revision when the read began.
	committed mvcc.Revision
	req       *pb.RangeRequest
}

func (n *simNode) submit(req *request) *request {
	w := n.w
	n.submitted++
	w.model.sent[journal.RequestID{Sender: journal.Sender{Member: n.id, Boot: n.boot}, Sequence: n.submitted}] = req
	n.core.forwarder.Submit(&forwarder.Write{
		Body: req.body, Size: proto.Size(req.body), Retry: req.retry, Deadline: w.sim.Now().Add(2 * requestTimeout(n.env)),
		Done: func(o journal.Outcome, v *journal.View) {
			if errors.Is(o.Err, forwarder.ErrTimeout) || errors.Is(o.Err, journal.ErrTooManyRequests) ||
				errors.Is(o.Err, journal.ErrRetryTooOld) || errors.Is(o.Err, journal.ErrRetryFromFuture) {
				req.refusal = o.Err
				return
			}
			if req.against == 0 || o.Revision != req.against || !errors.Is(o.Err, req.err) || o.TTL != req.ttl {
				w.fatalf("%v was answered %+v, but the model has %+v", req.body, o, req)
			}
			if txn, ok := req.body.(*pb.TxnRequest); ok && o.Err == nil {
				n.respond(req, txn, o, v)
			} else {
				req.answered = true
			}
		},
	})
	return req
}

func (n *simNode) respond(req *request, txn *pb.TxnRequest, o journal.Outcome, v *journal.View) {
	n.readKeys(v, func(keys mvcc.Snapshot) error {
		keys.Revision = o.Revision
		resp, err := keys.Respond(txn, o.Branches)
		if err != nil {
			return err
		}
		if got := showTxn(resp); got != req.response {
			n.w.fatalf("node %v answered %v with %s\nand the model with %s", n.id, txn, got, req.response)
		}
		req.answered = true
		n.w.reached["response"]++
		return nil
	})
}

func (n *simNode) snapshot(v *journal.View) mvcc.Snapshot {
	return mvcc.Snapshot{Reader: n.regions.Reader(context.Background(), v.Ledger, v.Revision), Revision: v.Revision, Compacted: v.Compacted}
}

// readKeys tries again on later views while no replica can serve the read.
func (n *simNode) readKeys(v *journal.View, read func(mvcc.Snapshot) error) {
	deadline := n.w.sim.Now().Add(requestTimeout(n.env))
	var attempt func(*journal.View)
	attempt = func(v *journal.View) {
		switch err := read(n.snapshot(v)); {
		case err == nil:
		case !errors.Is(err, multiregion.ErrUnavailable):
			n.w.fatalf("reading on node %v: %v", n.id, err)
		case n.w.sim.Now().Before(deadline):
			n.w.reached["read put off"]++
			n.loop.After(simElection, func() { attempt(n.core.journal.View()) })
		}
	}
	attempt(v)
}

func (n *simNode) read(req *pb.RangeRequest) {
	rd := waitingRead{node: n, run: n.run, committed: n.w.model.revision, req: req}
	switch {
	case req.Serializable:
		n.readKeys(n.core.journal.View(), func(keys mvcc.Snapshot) error { return n.checkRange(keys, req) })
	case n.core.gate.open.Load():
		rd.finish()
	default:
		rd.round = n.core.gate.join()
		n.w.clients.reads = append(n.w.clients.reads, rd)
	}
}

func (w *world) finishReads() {
	w.clients.reads = slices.DeleteFunc(w.clients.reads, func(rd waitingRead) bool {
		if rd.node.run != rd.run {
			return true
		}
		select {
		case <-rd.round.done:
			if rd.round.err == nil {
				rd.finish()
			}
			return true
		default:
			return false
		}
	})
}

func (rd waitingRead) finish() {
	n, view := rd.node, rd.node.core.journal.View()
	if view.Revision < rd.committed {
		n.w.fatalf("node %v read at revision %d, though %d was committed before", n.id, view.Revision, rd.committed)
	}
	n.w.reached["linearizable read"]++
	n.readKeys(view, func(keys mvcc.Snapshot) error { return n.checkRange(keys, rd.req) })
}

func (n *simNode) checkRange(keys mvcc.Snapshot, req *pb.RangeRequest) error {
	at := cmp.Or(mvcc.Revision(req.Revision), keys.Revision)
	if at > keys.Revision || at < keys.Compacted {
		return nil
	}
	resp, err := keys.Range(req)
	if err != nil {
		return err
	}
	if got, want := showProtos(resp.Count, resp.Kvs...), n.w.model.rangeAt(req, at); got != want {
		n.w.fatalf("node %v answered %v at revision %d with %s\nand the model with %s", n.id, req, at, got, want)
	}
	if at < keys.Revision {
		n.w.reached["read of the past"]++
	}
	return nil
}

// replay reads a batch of events as a watcher that is behind does, and returns how far that goes.
func (n *simNode) replay(span mvcc.Span, from mvcc.Revision) (mvcc.Revision, error) {
	w, store, ctx := n.w, watch.Replay{Latest: n.core.latestHistory}, context.Background()
	events, through, err := store.Events(ctx, span, from, n.core.journal.View().Revision)
	if err != nil {
		return 0, err
	}
	if want := w.model.events(span, from, through); !sameVersions(events, want) {
		w.fatalf("node %v replayed %s from %d through %d as %s\nand the model as %s", n.id, span, from, through, showVersions(events), showVersions(want))
	}
	for _, event := range events[:min(len(events), 4)] {
		got, _, err := store.Previous(ctx, event.Key, event.Modified)
		if err != nil {
			return 0, err
		}
		if want, _ := w.model.get(event.Key, event.Modified-1); !sameVersions([]mvcc.KeyValue{got}, []mvcc.KeyValue{want}) {
			w.fatalf("node %v has %+v before revision %d, and the model %+v", n.id, got, event.Modified, want)
		}
	}
	w.reached["event replayed"] += len(events)
	return through, nil
}

func (w *world) newRetry() *journal.Retry {
	id := &journal.Retry{Created: w.sim.Now().Add(-w.within(time.Second)).UnixMilli()}
	for i := range id.ID {
		id.ID[i] = byte(w.rand.Uint32())
	}
	return id
}
