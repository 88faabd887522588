package cluster

import (
	"cmp"
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// read has a client read a range through the member's KV service, and holds the answer to the model.
func (n *simNode) read(req *pb.RangeRequest) {
	committed, began, member := n.w.model.revision, n.w.sim.Now(), n.parts
	n.calls.start(func() {
		resp, err := member.KV.Range(context.Background(), req)
		// The call has just read from this view, if it got that far.
		view, at := member.Journal.View(), mvcc.Revision(req.Revision)
		switch {
		case isUnanswered(err):
			return
		case errors.Is(err, mvcc.ErrCompacted) && at != 0 && at < view.Compacted:
			return
		case errors.Is(err, mvcc.ErrFutureRevision) && at > view.Revision && req.Serializable:
			return
		case err != nil:
			n.w.fatalf("reading %v on node %v: %v", req, n.id, err)
		}
		if !req.Serializable {
			n.checkLinearizable(resp.Header, committed)
		} else if n.w.sim.Now().After(began) {
			// A serializable read waits for nothing but a replica that can serve it.
			n.w.reached["read put off"]++
		}
		n.checkRangeResponse(req, resp, mvcc.Revision(resp.Header.Revision))
	})
}

// readInTxn is read for a Txn that has only ranges, and so does not go through the log.
func (n *simNode) readInTxn(req *pb.TxnRequest) {
	committed, member := n.w.model.revision, n.parts
	n.calls.start(func() {
		resp, err := member.KV.Txn(context.Background(), req)
		if isUnanswered(err) {
			return
		}
		if err != nil {
			n.w.fatalf("reading %v on node %v: %v", req, n.id, err)
		}
		// As in etcd, a Txn with no operations at all counts as serializable.
		if len(req.Success)+len(req.Failure) > 0 {
			n.checkLinearizable(resp.Header, committed)
		}
		if got, want := showTxn(resp), n.w.model.readOnlyTxn(req, mvcc.Revision(resp.Header.Revision)); got != want {
			n.w.fatalf("node %v answered %v with %s\nand the model with %s", n.id, req, got, want)
		}
		n.w.reached["read in a Txn"]++
	})
}

func isUnanswered(err error) bool {
	return errors.Is(err, request.ErrTimeout) || errors.Is(err, request.ErrStopped)
}

// checkLinearizable is given the revision that was committed when the read began.
func (n *simNode) checkLinearizable(h *pb.ResponseHeader, committed mvcc.Revision) {
	if mvcc.Revision(h.Revision) < committed {
		n.w.fatalf("node %v read at revision %d, though %d was committed before", n.id, h.Revision, committed)
	}
	n.w.reached["linearizable read"]++
}

// checkRange reads a range straight from some keys, and holds the result to the model.
func (n *simNode) checkRange(keys mvcc.Snapshot, req *pb.RangeRequest) error {
	at := cmp.Or(mvcc.Revision(req.Revision), keys.Revision)
	if at > keys.Revision || at < keys.Compacted {
		return nil
	}
	resp, err := keys.Range(req)
	if err == nil {
		n.checkRangeResponse(req, resp, keys.Revision)
	}
	return err
}

func (n *simNode) checkRangeResponse(req *pb.RangeRequest, resp *pb.RangeResponse, latest mvcc.Revision) {
	at := cmp.Or(mvcc.Revision(req.Revision), latest)
	if got, want := showProtos(resp.Count, resp.Kvs...), n.w.model.rangeAt(req, at); got != want {
		n.w.fatalf("node %v answered %v at revision %d with %s\nand the model with %s", n.id, req, at, got, want)
	}
	if at < latest {
		n.w.reached["read of the past"]++
	}
}

// wasGivenUp reports whether a read failed for want of a compacted version that a snapshot from a damaged
// store left out. A watcher that starts at the compaction point asks for no prev_kv there, as in etcd.
func (w *world) wasGivenUp(err error, at mvcc.Revision) bool {
	return errors.Is(err, mvcc.ErrCompacted) && at < w.model.compacted && w.traced[trace.DamagedSnapshotSent] > 0
}

// replay reads a batch of events as a watcher that is behind does, and returns how far that goes.
func (n *simNode) replay(span mvcc.Span, from mvcc.Revision) (mvcc.Revision, error) {
	w, store, ctx := n.w, n.parts.Replay, context.Background()
	events, through, err := store.Events(ctx, span, from, n.parts.Journal.View().Revision)
	if err != nil {
		return 0, err
	}
	if want := w.model.events(span, from, through); !sameVersions(events, want) {
		w.fatalf("node %v replayed %s from %d through %d as %s\nand the model as %s", n.id, span, from, through, showVersions(events), showVersions(want))
	}
	for _, event := range events[:min(len(events), 4)] {
		got, _, err := store.Previous(ctx, event.Key, event.Modified)
		if w.wasGivenUp(err, event.Modified-1) {
			continue
		}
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
