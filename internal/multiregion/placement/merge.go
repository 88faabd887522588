package placement

import (
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// steadyTimeout is how long a merge waits for replicas that have just split or moved.
const steadyTimeout = 5 * time.Second

var (
	errUnsteady   = multiregion.Refusal("not every replica of the two regions is live and caught up")
	errRolledBack = multiregion.Refusal("the merge was rolled back, because a replica did not answer in time or a region changed")
)

// mergeCoordinator takes one merge through two-phase commit, with the journal as
// the coordinator's log. Its methods come in the order of its steps:
//
//	open     log the merge, once the source is on the target's nodes and both are steady
//	prepare  send PrepareMerge to the source, and then AcceptMerge to the target
//	decide   log the verdict: commit if both agreed in time, and otherwise abort
//	commit   send CommitMerge to the target, or
//	rollBack send RollbackMerge to both
//	close    log that the merge is over
//
// The ledger lets the first verdict stand, and nothing thaws the source or widens
// the target except on that verdict. So a timeout is safe even with the target
// unreachable, and a new leader goes on from the ledger alone.
//
// replica/merge.go applies the commands in the regions.
type mergeCoordinator struct {
	op *operation
	// merge is the record that is logged at each stage. It is zero until the merge opens.
	merge ledger.Merge
	// decided says that a verdict is logged or on its way.
	decided bool
}

// startMerge merges source into its neighbour target.
func startMerge(x *executor, source, target *multiregion.Descriptor, done func(error)) {
	c := &mergeCoordinator{op: x.begin(plan.Merging, done, source.ID, target.ID)}
	moveThen(c.op, source, target.Layout(), func() { c.open(source, target, x.config.Loop.Now().Add(steadyTimeout)) })
}

// resumeMerge takes over a merge from an earlier leader. It proposes to abort,
// which has no effect if that leader logged a verdict.
func resumeMerge(x *executor, open ledger.Merge) {
	c := &mergeCoordinator{op: x.begin(plan.Merging, nil, open.Source.ID, open.Target.ID), merge: open}
	c.trace(trace.MergeResumed)
	c.decide(ledger.MergeAborted)
}

// open waits until both regions are steady, and logs the merge. Its timeout runs from then.
func (c *mergeCoordinator) open(source, target *multiregion.Descriptor, deadline time.Time) {
	x := c.op.executor
	source, target = x.ledger().Latest(source), x.ledger().Latest(target)
	switch {
	case source == nil || target == nil || !source.Adjoins(target):
		c.op.end(multiregion.ErrInterrupted)
	case x.cluster.Status(source).Steady && x.cluster.Status(target).Steady:
		x.lastIDs.Merge++
		c.merge = ledger.Merge{ID: x.lastIDs.Merge, Source: source, Target: target, Stage: ledger.MergeUndecided}
		c.op.log(c.merge, func() {
			c.trace(trace.MergeOpened)
			c.op.after(x.config.Policy.MergeTimeout, func() { c.decide(ledger.MergeAborted) })
			c.prepare()
		})
	case x.config.Loop.Now().After(deadline):
		c.op.end(errUnsteady)
	default:
		c.op.after(tickInterval/2, func() { c.open(source, target, deadline) })
	}
}

// prepare is the first phase. It freezes the source, and then gets the target's promise.
func (c *mergeCoordinator) prepare() {
	m := c.merge
	c.askToAgree(m.Source, multiregion.PrepareMerge{Merge: m.ID, Epoch: m.Source.Epoch}, func(frozen *multiregion.Descriptor) {
		c.askToAgree(m.Target, multiregion.AcceptMerge{Merge: m.ID, Epoch: m.Target.Epoch, Source: frozen}, func(*multiregion.Descriptor) {
			c.merge.Prepared = frozen.Since
			c.decide(ledger.MergeCommitted)
		})
	})
}

// askToAgree repeats a command of the first phase until the region agrees or refuses, or there is a verdict.
func (c *mergeCoordinator) askToAgree(region *multiregion.Descriptor, command multiregion.Command, agreed func(*multiregion.Descriptor)) {
	if c.decided {
		return
	}
	c.op.send(region, command, func(res multiregion.Result) {
		switch {
		case c.decided:
		case res.Code == multiregion.ResultDone && len(res.Regions) > 0:
			agreed(res.Regions[0])
		case res.Code == multiregion.ResultRefused:
			c.decide(ledger.MergeAborted)
		default:
			c.op.after(retryDelay, func() { c.askToAgree(region, command, agreed) })
		}
	})
}

// decide proposes a verdict, and then acts on the one that the ledger has, which may be an earlier leader's.
func (c *mergeCoordinator) decide(verdict ledger.MergeStage) {
	if c.decided {
		return
	}
	c.decided = true
	c.merge.Stage = verdict
	c.trace(trace.MergeVerdictProposed)
	c.op.log(c.merge, func() {
		c.merge, _ = c.op.executor.ledger().FindMerge(c.merge.ID)
		if c.merge.Stage == ledger.MergeCommitted {
			c.commit()
		} else {
			c.rollBack()
		}
	})
}

// commit is the second phase after the verdict to commit. It has the target absorb the source.
func (c *mergeCoordinator) commit() {
	x, m := c.op.executor, c.merge
	c.trace(trace.MergeCommitDecided)
	c.sendUntilDone(m.Target, multiregion.CommitMerge{Merge: m.ID, Source: m.Source.ID, Prepared: m.Prepared}, func() {
		x.recordEvent(multiregion.EventMerge, m.Source.ID, m.Target.ID)
		x.config.Logger.Info("merged two regions", "source", m.Source.ID, "target", m.Target.ID)
		x.config.Trace.Emit(trace.Event{Kind: trace.MergeCompleted, Region: uint64(m.Source.ID)})
		x.config.Router.Forget(m.Source.ID)
		if merged := x.ledger().Latest(m.Target); merged != nil {
			// The two sides may be at different watermarks. A batch brings them to the same one.
			x.shipNow(merged)
		}
		c.close(nil)
	})
}

// rollBack is the second phase after the verdict to abort. Each region is free
// for other operations as soon as it has rolled back, whatever the other does.
func (c *mergeCoordinator) rollBack() {
	x, m := c.op.executor, c.merge
	c.trace(trace.MergeAbortDecided)
	waiting := 2
	for _, side := range []*multiregion.Descriptor{m.Source, m.Target} {
		c.sendUntilDone(side, multiregion.RollbackMerge{Merge: m.ID, Epoch: side.Epoch}, func() {
			c.op.release(side.ID)
			if side == m.Source {
				x.recordEvent(multiregion.EventRollback, m.Source.ID, m.Target.ID)
				x.config.Logger.Info("rolled back a merge", "source", m.Source.ID, "target", m.Target.ID)
				x.config.Trace.Emit(trace.Event{Kind: trace.MergeRolledBack, Region: uint64(m.Source.ID)})
				c.op.answer(errRolledBack)
			}
			waiting--
			if waiting == 0 {
				c.close(errRolledBack)
			}
		})
	}
}

// sendUntilDone repeats a command of the second phase for as long as it takes.
func (c *mergeCoordinator) sendUntilDone(region *multiregion.Descriptor, command multiregion.Command, then func()) {
	// A region that did its part under an earlier leader may have been merged away since.
	if region = c.op.executor.ledger().Latest(region); region == nil {
		then()
		return
	}
	c.op.send(region, command, func(res multiregion.Result) {
		if res.Code == multiregion.ResultDone {
			then()
		} else {
			c.op.after(retryDelay, func() { c.sendUntilDone(region, command, then) })
		}
	})
}

// close has the ledger forget the merge, and ends the operation.
func (c *mergeCoordinator) close(outcome error) {
	c.merge.Stage = ledger.MergeClosed
	c.op.log(c.merge, func() { c.op.end(outcome) })
}

func (c *mergeCoordinator) trace(step trace.Kind) {
	config, m := c.op.executor.config, c.merge
	config.Logger.Debug(step.String(), "merge", m.ID, "source", m.Source.ID, "target", m.Target.ID)
	config.Trace.Emit(trace.Event{Kind: step, Region: uint64(m.Source.ID), Merge: uint64(m.ID)})
}
