package cluster

import (
	"slices"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// These are hazards that other systems met in the two phases of a merge. Each
// test brings about the situation, and asserts that it did. The simulator's own
// checks, during the run and in settle, do the rest.

var mergeSteps = []trace.Kind{trace.MergeOpened, trace.ReplicaFroze, trace.ReplicaAcceptedMerge, trace.MergeVerdictProposed, trace.MergeCommitDecided, trace.ReplicaAbsorbedSource, trace.MergeCompleted}

func TestHazard01CommitAndRollbackAfterLeaderChange(t *testing.T) {
	resumed := map[bool]int{}
	for i, step := range slices.Concat(mergeSteps, mergeSteps) {
		s := newScript(t, uint64(i))
		s.startMerge(s.right, s.left)
		if s.awaitEvent(step); i < len(mergeSteps) {
			s.isolate(s.leader())
		} else {
			s.leader().crash()
		}
		s.pass(2 * s.placement.MergeTimeout)
		s.settle()
		committed := len(s.regions()) == 1
		s.expect(committed == (s.traced[trace.ReplicaAbsorbedSource] > 0) && committed != (s.traced[trace.ReplicaRolledBack] > 0), "the merge had no single fate after %q", step)
		s.expect(committed || slices.Index(mergeSteps, step) < slices.Index(mergeSteps, trace.MergeCommitDecided), "a new leader overturned the verdict")
		resumed[committed] += s.traced[trace.MergeResumed]
	}
	if resumed[true] == 0 || resumed[false] == 0 {
		t.Errorf("new leaders committed %d merges and rolled back %d", resumed[true], resumed[false])
	}
}

// rollBack has a merge time out, with only the target's messages lost after the source froze.
func (s *script) rollBack() {
	s.t.Helper()
	merging := s.startMerge(s.right, s.left)
	s.awaitEvent(trace.ReplicaFroze)
	s.deafen(nil, s.left)
	s.expect(s.result(merging) != nil && s.traced[trace.MergeRolledBack] == 1, "the merge did not roll back")
}

func TestMergeRollsBackWithItsTargetUnreachable(t *testing.T) {
	s := newScript(t, 1)
	began := s.sim.Now()
	s.rollBack()
	s.expect(s.sim.Now().Sub(began) < s.placement.MergeTimeout+simElection, "the rollback was late")
	s.expect(s.takesWrites(boundary), "the source does not serve again")
	s.expect(!s.takesWrites(0), "the target was not cut off")
	s.heal()
	s.merge(s.right, s.left)
	s.settle()
	s.expect(len(s.regions()) == 1, "the second merge left two regions")
}

func TestHazard02AbortedMergeHauntsTheNext(t *testing.T) {
	for i, step := range mergeSteps {
		s := newScript(t, uint64(i), keepLogs)
		tape := s.record(channel.RegionCommand)
		s.rollBack()
		s.drop = nil
		s.await("the merge's close", func() bool { return s.leader().parts.Journal.View().Ledger.OpenMerges() == 0 })
		s.settle()
		stale := s.toAll(*tape)

		n := s.leaderOf(s.right)
		before := n.report(s.right)
		s.play(stale)
		s.await("a stale command's entry", func() bool { return n.report(s.right).Applied > before.Applied })
		s.pass(simElection)
		after := n.report(s.right)
		s.expect(!after.Frozen && after.Region.Epoch == before.Region.Epoch, "a stale command changed the source")

		// The second merge stands still at this step while the stale commands arrive.
		merging := s.startMerge(s.right, s.left)
		s.awaitEvent(step)
		s.tap = func(m message) bool { return m.channel == channel.RegionCommand }
		s.play(stale)
		s.tap = nil
		s.succeed(merging)
		s.play(stale)
		s.settle()
	}
}

func TestHazard02PrepareArrivesAfterRollback(t *testing.T) {
	s := newScript(t, 1)
	var held []message
	s.tap = func(m message) bool {
		if m.channel != channel.RegionCommand || s.traced[trace.MergeAbortDecided] > 0 {
			return false
		}
		held = append(held, m)
		return true
	}
	s.expect(s.result(s.startMerge(s.right, s.left)) != nil && s.traced[trace.ReplicaFroze] == 0, "the prepare was not held back")
	s.settle()
	applied := s.leaderOf(s.right).report(s.right).Applied
	s.play(s.toAll(held))
	s.await("the late prepare's entry", func() bool { return s.leaderOf(s.right).report(s.right).Applied > applied })
	s.expect(s.traced[trace.ReplicaFroze] == 0, "the source froze for a merge that is closed")
	s.settle()
}

// A source replica that lacked the prepare could never reach the frozen state once its group is gone.
func TestHazard03SourceReplicaLacksThePrepare(t *testing.T) {
	s := newScript(t, 1)
	s.deafen(s.bystander(s.right), s.right)
	s.expect(s.result(s.startMerge(s.right, s.left)) != nil, "the merge went ahead without one of the source's replicas")
	s.expect(s.traced[trace.ReplicaFroze] == s.members-1 && s.traced[trace.ReplicaAcceptedMerge] == 0, "the merge did not stop at the prepare")
	s.settle()
}

func TestHazard03RestartOrTrimForgetsMerging(t *testing.T) {
	s := newScript(t, 1, noTimeout)
	driver := s.leader()
	merging := s.startMerge(s.right, s.left)
	s.awaitEvent(trace.ReplicaFroze)
	s.deafen(nil, s.left)
	s.pass(flushWait)
	for _, n := range s.nodes {
		if n != driver {
			n.restart()
			s.expect(n.report(s.right).Frozen, "node %v forgot that the source is frozen", n.id)
			s.pass(4 * simElection)
		}
	}
	s.expect(!s.takesWrites(boundary), "a frozen region took a write")
	s.drop = nil
	s.succeed(merging)
	s.settle()
	s.expect(s.traced[trace.ReplicaAbsorbedSource] == s.members && s.traced[trace.SnapshotInstalled] == 0, "a replica could not merge from its log")
}

func TestHazard04CrashOrElectionDuringSourceCatchUp(t *testing.T) {
	for _, victim := range []string{"the lagging node", "the target's leader"} {
		s := newScript(t, 1, keepLogs)
		n := s.bystander(s.left, s.right)
		s.hideNextCommit(n, s.right)
		s.startMerge(s.right, s.left)
		s.awaitEvent(trace.ReplicaAwaitsSource, n)
		s.expect(!n.report(s.right).Frozen, "the source had caught up")
		if victim == "the lagging node" {
			n.restart()
		} else {
			s.leaderOf(s.left).crash()
		}
		s.awaitEvent(trace.ReplicaAbsorbedSource, n)
		s.settle()
		s.expect(s.traced[trace.SnapshotInstalled] == 0, "the crash of %s cost a snapshot", victim)
	}
}

func TestHazard08SourceCollectedBeforeTargetApplies(t *testing.T) {
	s := newScript(t, 1, keepLogs)
	n := s.mergeBehind()
	s.pass(3 * flushWait)
	s.expect(n.report(s.right).Frozen, "the source was collected while its target still needs it")
	s.drop = nil
	s.awaitEvent(trace.ReplicaAbsorbedSource, n)
	s.settle()

	// The snapshot of a later region does take the source away.
	s.right = s.split(boundary)
	s.settle()
	n = s.mergeBehind()
	s.split(boundary)
	s.awaitEvent(trace.SnapshotReplacedReplica, n)
	s.drop = nil
	s.awaitEvent(trace.ReplicaLostSource, n)
	s.settle()
}

func TestHazard09MergeAndSplitAtTheSameKey(t *testing.T) {
	s := newScript(t, 1)
	var held []message
	s.tap = func(m message) bool {
		if m.channel == channel.RegionCommand {
			held = append(held, m)
		}
		return m.channel == channel.RegionCommand
	}
	s.expect(s.result(s.startSplit(boundary/2)) != nil, "the split was not held back")
	s.tap = nil
	before := s.regionOf(0)
	s.merge(s.right, s.left)
	s.split(boundary)
	s.settle()
	s.expect(s.regionOf(0).ID == before.ID && s.regionOf(0).Span.Equal(before.Span), "the region does not look as before")

	n := s.leaderOf(s.left)
	applied := n.report(s.left).Applied
	s.play(s.toAll(held))
	s.await("the stale split's entry", func() bool { return n.report(s.left).Applied > applied })
	s.settle()
	s.expect(len(s.regions()) == 2, "a split from before the merge took effect")
}

func TestHazard15WatchAcrossMerge(t *testing.T) {
	s := newScript(t, 1)
	next := make([]mvcc.Revision, s.members)
	catchUp := func() {
		for i, n := range s.nodes {
			n.checkEvents(max(next[i], mvcc.FirstRevision))
			next[i] = n.parts.Journal.View().Revision + 1
		}
	}
	s.startMerge(s.right, s.left)
	for _, step := range []trace.Kind{trace.ReplicaFroze, trace.ReplicaAcceptedMerge, trace.ReplicaAbsorbedSource} {
		s.awaitEvent(step)
		s.tap = func(m message) bool { return m.channel == channel.RegionCommand }
		s.fill()
		s.pass(100 * time.Millisecond)
		catchUp()
		s.expect(slices.Min(next) > s.model.revision, "a watcher stalled after %q", step)
		s.tap = nil
	}
	s.settle()
	catchUp()
	s.expect(len(s.regions()) == 1, "the merge did not commit")
}
