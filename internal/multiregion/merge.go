package multiregion

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/trace"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// These are a merge's entries in the regions' logs. The driver sends them, in
// the order and under the verdict that merger describes. Each may arrive late
// or twice.

// prepareMerge freezes the source.
type prepareMerge struct {
	id    mergeID
	epoch Epoch
}

func (c prepareMerge) encode(w *wire.Writer) {
	w.Byte(commandPrepareMerge)
	w.Uint(uint64(c.id))
	c.epoch.encode(w)
}

func (c prepareMerge) apply(r *replica, at raftimpl.Position) {
	if r.joinsMerge(c.id, c.epoch, at) {
		next := r.state.nextEpoch(at)
		next.Epoch.Version++
		next.merge, next.frozen = c.id, true
		r.commitState(transition{next: next, event: trace.ReplicaFroze, merge: c.id})
	}
}

// joinsMerge finishes the entry, and returns false, if the region has joined already or cannot.
func (r *replica) joinsMerge(id mergeID, epoch Epoch, at raftimpl.Position) bool {
	switch s := r.state; {
	case s.merge == id:
		r.skip(at, done)
	case s.merge != 0 || s.Epoch != epoch:
		r.skip(at, refused)
	default:
		return true
	}
	return false
}

// acceptMerge is the target's promise to stay as it is until the verdict.
type acceptMerge struct {
	id     mergeID
	epoch  Epoch
	source *Descriptor // frozen
}

func (c acceptMerge) encode(w *wire.Writer) {
	w.Byte(commandAcceptMerge)
	w.Uint(uint64(c.id))
	c.epoch.encode(w)
	c.source.encode(w)
}

func (c acceptMerge) apply(r *replica, at raftimpl.Position) {
	s := r.state
	if !s.adjoins(c.source) || !s.isExactlyOn(c.source.seats()) {
		r.skip(at, refused)
	} else if r.joinsMerge(c.id, c.epoch, at) {
		next := s.after(at)
		next.merge = c.id
		r.commitState(transition{next: next, event: trace.ReplicaAcceptedMerge, merge: c.id})
	}
}

// rollbackMerge thaws the source, or releases the target. It raises the epoch
// even of a region that the merge never reached, so that a prepareMerge or
// acceptMerge still on its way is refused when it comes.
type rollbackMerge struct {
	id    mergeID
	epoch Epoch // when the merge opened
}

func (c rollbackMerge) encode(w *wire.Writer) {
	w.Byte(commandRollbackMerge)
	w.Uint(uint64(c.id))
	c.epoch.encode(w)
}

func (c rollbackMerge) apply(r *replica, at raftimpl.Position) {
	s := r.state
	if s.merge != c.id && (s.merge != 0 || s.Epoch != c.epoch) {
		r.skip(at, done)
		return
	}
	next := s.nextEpoch(at)
	next.Epoch.Version++
	next.merge, next.frozen = 0, false
	r.commitState(transition{next: next, event: trace.ReplicaRolledBack, merge: c.id})
}

// commitMerge widens the target over the source that is beside it on each node.
type commitMerge struct {
	id     mergeID
	source RegionID
	// prepared proves to a source that lags, and has no leader any more, that it is frozen.
	prepared raftimpl.Position
}

func (c commitMerge) encode(w *wire.Writer) {
	w.Byte(commandCommitMerge)
	w.Uint(uint64(c.id))
	w.Uint(uint64(c.source))
	c.prepared.Encode(w)
}

func (c commitMerge) apply(r *replica, at raftimpl.Position) {
	n := r.node
	switch source := n.replicas[c.source]; {
	case r.stopped:
	case r.state.merge != c.id:
		// The verdict came after the promise, which only this entry's first copy can have ended.
		r.skip(at, done)
	case source == nil || (source.state == nil && !source.busy):
		n.startOver(r)
	case source.busy || source.state.merge != c.id:
		n.env.Logger.Debug("a replica waits for a merge's source to catch up", "region", r.id, "merge", c.id)
		n.env.Trace.Emit(trace.Event{Kind: trace.ReplicaAwaitsSource, Region: uint64(r.id), Merge: uint64(c.id)})
		source.group.ProveCommit(c.prepared)
		n.env.Loop.After(localPoll, func() { c.apply(r, at) })
	default:
		r.absorb(source, at)
	}
}

func (r *replica) absorb(source *replica, at raftimpl.Position) {
	n, next := r.node, r.state.nextEpoch(at)
	source.stop()
	from := source.state
	if from.precedes(next.Descriptor) {
		next.Span.Start, next.pieces = from.Span.Start, slices.Concat(from.pieces, next.pieces)
	} else {
		next.Span.End, next.pieces = from.Span.End, slices.Concat(next.pieces, from.pieces)
	}
	next.Epoch.Version = max(next.Epoch.Version, from.Epoch.Version) + 1
	next.merge = 0

	t := transition{
		next: next, event: trace.ReplicaAbsorbedSource, merge: r.state.merge,
		// Readers keep the source's pieces until the target's replace them.
		stored:  func() { n.forget(source, never) },
		flushed: func() { n.release(source, never) },
	}
	r.commit(t, func() (engine.Ticket, error) {
		return n.env.Store.SetRecords(append(obituary(source.id, never), next.record())...)
	})
}
