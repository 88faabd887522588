package replica

import (
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// This file applies a merge's commands, in the order in which the placement
// driver sends them:
//
//	PrepareMerge   to the source, which freezes
//	AcceptMerge    to the target, which promises to keep its span and replicas
//	CommitMerge    to the target, which absorbs the source, if the verdict is to commit
//	RollbackMerge  to both, if the verdict is to abort
//
// Each may arrive late or twice. A replica never decides a merge's outcome itself.

// mergeRecheck is how often a merge's step looks again whether the replicas that it waits for have caught up.
const mergeRecheck = 2 * time.Millisecond

// applyPrepareMerge freezes the source: it takes no batches unless the merge is rolled back.
func applyPrepareMerge(r *replica, c multiregion.PrepareMerge, at raftimpl.Position) {
	if code, joins := canJoinMerge(r.state, c.Merge, c.Epoch); !joins {
		r.skip(at, code)
		return
	}
	next := r.state.nextEpoch(at)
	next.Epoch.Version++
	next.merge, next.frozen = c.Merge, true
	r.persistState(transition{next: next, event: trace.ReplicaFroze, merge: c.Merge})
}

// canJoinMerge reports whether a region is to enter a merge now. If not, code
// tells a repeat of the command from one that does not fit.
func canJoinMerge(s *state, id multiregion.MergeID, epoch multiregion.Epoch) (code multiregion.ResultCode, joins bool) {
	switch {
	case s.merge == id:
		return multiregion.ResultDone, false
	case s.merge != 0 || s.Epoch != epoch:
		return multiregion.ResultRefused, false
	default:
		return multiregion.ResultDone, true
	}
}

// answerPrepareMerge runs on the source's leader once it has frozen. It answers
// only when every replica, and not just a majority, has the PrepareMerge on disk.
// Each can then reach the frozen state alone, after the rest of its group is gone.
func answerPrepareMerge(r *replica, who caller) {
	l, frozen := r.config.Loop, r.state.Descriptor
	deadline := l.Now().Add(r.config.ElectionTimeout / 2)
	lacksEntry := func(id raftimpl.ReplicaID) bool { return r.group.Match(id) < frozen.Since.Index }
	var check func()
	check = func() {
		switch {
		case !r.leads() || r.state.Descriptor != frozen || l.Now().After(deadline):
			r.proposer.replyWith(who, multiregion.ResultUndecided)
		case slices.ContainsFunc(frozen.Replicas(), lacksEntry):
			l.After(mergeRecheck, check)
		default:
			r.proposer.replyWith(who, multiregion.ResultDone)
		}
	}
	check()
}

// applyAcceptMerge has the target promise to keep its span and its replicas until
// the verdict. The source must be its neighbour, and be on the same nodes. The
// target goes on taking batches, and its epoch stays the same.
func applyAcceptMerge(r *replica, c multiregion.AcceptMerge, at raftimpl.Position) {
	s := r.state
	if !s.Adjoins(c.Source) || !s.HasLayout(c.Source.Layout()) {
		r.skip(at, multiregion.ResultRefused)
		return
	}
	if code, joins := canJoinMerge(s, c.Merge, c.Epoch); !joins {
		r.skip(at, code)
		return
	}
	next := s.after(at)
	next.merge = c.Merge
	r.persistState(transition{next: next, event: trace.ReplicaAcceptedMerge, merge: c.Merge})
}

// applyCommitMerge has the target absorb the source's replica on this node, once that has frozen too.
func applyCommitMerge(r *replica, c multiregion.CommitMerge, at raftimpl.Position) {
	switch source := r.registry.replicas[c.Source]; {
	case r.stopped:
		// The target was removed while it waited for the source.
	case r.state.merge != c.Merge:
		// This is a repeat. The target promised before the verdict. A merge has only one verdict, so no
		// rollback can have ended that promise: an earlier CommitMerge did.
		r.skip(at, multiregion.ResultDone)
	case source == nil || (source.state == nil && !source.busy):
		restartWithoutState(r)
	case source.busy || source.state.merge != c.Merge:
		r.config.Logger.Debug("a replica waits for a merge's source to catch up", "region", r.id, "merge", c.Merge)
		r.config.Trace.Emit(trace.Event{Kind: trace.ReplicaAwaitsSource, Region: uint64(r.id), Merge: uint64(c.Merge)})
		source.group.ProveCommit(c.Prepared)
		r.config.Loop.After(mergeRecheck, func() { applyCommitMerge(r, c, at) })
	default:
		absorb(r, source, at)
	}
}

// restartWithoutState is for a target whose source is gone from this node. The
// target gives up its state and keeps its log and its vote, so that its leader sends it a snapshot.
func restartWithoutState(r *replica) {
	r.config.Logger.Info("a merge's source is gone from this node; its target needs a snapshot", "region", r.id)
	r.config.Trace.Emit(trace.Event{Kind: trace.ReplicaLostSource, Region: uint64(r.id)})
	r.registry.destroy(r, r.serial, func() { r.registry.start(r.id, r.serial, nil) })
}

// absorb widens the target over the source's subranges. No data moves. One
// write stores the target's new state and removes the source's.
func absorb(target, source *replica, at raftimpl.Position) {
	next := target.state.nextEpoch(at)
	source.stop()
	from := source.state
	if from.Precedes(next.Descriptor) {
		next.Span.Start = from.Span.Start
		next.subranges = slices.Concat(from.subranges, next.subranges)
	} else {
		next.Span.End = from.Span.End
		next.subranges = slices.Concat(next.subranges, from.subranges)
	}
	next.Epoch.Version = max(next.Epoch.Version, from.Epoch.Version) + 1
	next.merge = 0

	t := transition{
		next: next, event: trace.ReplicaAbsorbedSource, merge: target.state.merge,
		// The source's subranges stay published until the target's replace them, so readers see no gap.
		stored:  func() { target.registry.forget(source, mergedTombstone) },
		flushed: func() { target.registry.release(source, mergedTombstone) },
	}
	target.persist(t, func() (engine.Ticket, error) {
		return target.config.Data.Store().SetRecords(append(removalRecords(source.id, mergedTombstone), next.record())...)
	})
}

// applyRollbackMerge thaws the source, or releases the target. It also raises the
// epoch of a region that the merge never reached, so that a PrepareMerge or an
// AcceptMerge which is still on its way is refused when it arrives.
func applyRollbackMerge(r *replica, c multiregion.RollbackMerge, at raftimpl.Position) {
	s := r.state
	inMerge := s.merge == c.Merge
	couldStillJoin := s.merge == 0 && s.Epoch == c.Epoch
	if !inMerge && !couldStillJoin {
		r.skip(at, multiregion.ResultDone)
		return
	}
	next := s.nextEpoch(at)
	next.Epoch.Version++
	next.merge, next.frozen = 0, false
	r.persistState(transition{next: next, event: trace.ReplicaRolledBack, merge: c.Merge})
}
