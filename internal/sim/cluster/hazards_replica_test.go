package cluster

import (
	"errors"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// These are hazards that other systems met with replicas that lag, sleep or are gone.

func TestHazard05CrashWhileSnapshotSwallows(t *testing.T) {
	s := newScript(t, 1)
	swallowed := map[bool]int{}
	// Each power cut keeps another part of what was written, from nothing to all of it.
	for round := 0; round < 6 || len(swallowed) < 2; round++ {
		s.expect(round < 100, "every crash had the same result: %v", swallowed)
		n := s.mergeBehind()
		s.cutLogs()
		s.drop = nil
		s.awaitEvent(trace.SnapshotStaged, n)
		s.expect(n.engine.Flush() == nil, "the staged data was not flushed")
		n.flushFails = true
		s.await("a power cut in the installation", func() bool { return n.run == nil })
		n.start()
		widened := len(n.report(s.left).Region.Span.End) == 0
		s.expect(widened == (n.report(s.right).Serial == 0), "the snapshot was installed by half")
		swallowed[widened]++
		s.right = s.split(boundary)
		s.settle()
	}
}

func TestHazard06SnapshotOverlapsUnsplitParent(t *testing.T) {
	s := newScript(t, 1, keepLogs)
	n := s.bystander(s.left)
	s.deafen(n, s.left)
	child := s.split(boundary / 2)
	s.expect(s.awaitEvent(trace.SnapshotRefused, n).region == child, "another snapshot was refused")
	s.pass(flushWait)
	s.expect(n.report(child).Region == nil, "the child was installed over its parent")
	s.settle()
}

func TestHazard06SnapshotsFromBeforeAndAfterMerge(t *testing.T) {
	s := newScript(t, 1)
	n := s.bystander(s.left, s.right)
	tape := s.record(channel.Snapshot)
	n.crash()
	s.cutLogs()
	n.start()
	s.await("both snapshots", func() bool {
		return s.tracedOn(n, trace.SnapshotInstalled, s.left) > 0 && s.tracedOn(n, trace.SnapshotInstalled, s.right) > 0
	})
	s.settle()

	s.expect(s.mergeBehind() == n, "another node fell behind")
	s.cutLogs()
	s.drop = nil
	old := slices.DeleteFunc(*tape, func(m message) bool { return m.to != n.id })
	for began := s.sim.Now(); s.traced[trace.SnapshotReplacedReplica] == 0; s.play(old) {
		s.expect(s.sim.Now().Sub(began) < eventually, "old snapshots keep the new one out")
	}
	s.play(old)
	s.expect(n.report(s.right).Serial == 0, "an old snapshot brought the source back")
	s.settle()
}

func TestHazard07MergeLearnedThroughSnapshot(t *testing.T) {
	s := newScript(t, 1)
	n := s.mergeBehind()
	s.cutLogs()
	s.drop = nil
	s.awaitEvent(trace.SnapshotReplacedReplica, n)
	s.expect(s.tracedOn(n, trace.ReplicaAbsorbedSource, s.left) == 0, "the merge came by the log")
	s.expect(n.report(s.right).Serial == 0 && len(n.platform.Host.Logs()) == 2, "the source's group or log is left")
	s.expect(s.readLocally(n, s.leader()) == nil, "the widened replica does not serve the source's keys")
	// The replica must also have been freed of its promise.
	s.merge(s.split(boundary+5), s.left)
	s.settle()
	s.expect(s.tracedOn(n, trace.ReplicaSplit, s.left) == 2 && s.tracedOn(n, trace.ReplicaAbsorbedSource, s.left) == 1, "the replica did not follow its log again")
}

func TestHazard10IsolatedNodeReturnsAfterMergesAndSplits(t *testing.T) {
	s := newScript(t, 1, threeOfFive)
	n := s.bystander(s.right)
	s.isolate(n)
	s.await("the node's replicas being rebuilt", func() bool {
		regions := s.listedRegions()
		return len(regions) > 0 && !slices.ContainsFunc(regions, func(r multiregion.RegionInfo) bool { return holds(r, n) })
	})
	s.merge(s.right, s.left)
	for _, key := range []int{40, 20, 50} {
		s.split(key)
		s.fill()
	}
	s.merge(s.left, s.regionOf(20).ID)
	s.merge(s.regionOf(40).ID, s.regionOf(50).ID)
	s.split(boundary)
	s.expect(n.report(s.right).Region != nil, "the node has no replica from before")
	s.settle()
	s.expect(len(n.regions.Replicas.Reports()) > 0, "the node got no replica again")
}

func holds(r multiregion.RegionInfo, n *simNode) bool {
	return slices.ContainsFunc(r.Replicas(), func(id raftimpl.ReplicaID) bool { return id.Node == n.id })
}

func TestHazard11StaleMessageRevivesReplica(t *testing.T) {
	for _, fate := range []string{"merged", "removed"} {
		s := newScript(t, 1, threeOfFive)
		n := s.bystander(s.right)
		tape := s.record(channel.Raft)
		s.put(boundary)
		s.pass(simElection)
		s.tap = nil
		stale := slices.DeleteFunc(*tape, func(m message) bool { return m.to != n.id })

		if fate == "merged" {
			s.merge(s.left, s.right)
			s.left = s.right
			s.merge(s.right, s.split(boundary))
		} else {
			to := s.nodes[slices.IndexFunc(s.nodes, func(to *simNode) bool { return to.report(s.right).Serial == 0 })]
			s.succeed(s.order(func(d *placement.Driver, done func(error)) { d.Move(s.right, n.id, to.id, done) }))
		}
		s.await("the replica's end", func() bool { return n.report(s.right).Serial == 0 })
		s.pass(flushWait)
		for range 2 {
			for _, m := range stale {
				s.play([]message{m})
				s.expect(n.report(s.right).Serial == 0, "a stale message revived a %s replica", fate)
			}
			n.restart()
		}
		s.settle()
	}
}

// storedVote restarts a node to read a region's term and vote from its WAL.
func (s *script) storedVote(n *simNode, region multiregion.RegionID) (raftimpl.Term, raftimpl.ReplicaID) {
	n.crash()
	defer n.start()
	w, logs, err := wal.Open(n.wal, wal.Options{})
	s.expect(err == nil && w.Close() == nil, "reading the WAL: %v", err)
	state := logs[wal.LogID{Group: raftimpl.GroupID(region), Serial: 1}].State
	return state.Term, state.Vote
}

func TestHazard12SplitOverwritesChildsVote(t *testing.T) {
	s := newScript(t, 1, keepLogs)
	n := s.bystander(s.left)
	s.deafen(n, s.left)
	child := s.split(boundary / 2)
	s.await("the child's election", func() bool { return s.leaderOf(child) != nil })
	s.pass(simElection)
	// With its first leader cut off, the child needs the vote of the replica that has no state.
	first := s.leaderOf(child)
	s.drop = func(group multiregion.RegionID, from, to raftimpl.NodeID) bool {
		return (group == s.left && to == n.id) || (group == child && (from == first.id || to == first.id))
	}
	first.restart()
	s.await("the child's second election", func() bool { return s.leaderOf(child) != nil })
	term, vote := s.storedVote(n, child)
	s.expect(vote.Node == s.leaderOf(child).id && n.report(child).Region == nil, "the child did not vote before it had a state")

	s.deafen(nil, child)
	s.await("the split on the lagging node", func() bool { return n.report(child).Region != nil })
	s.pass(simElection / 2)
	termAfter, voteAfter := s.storedVote(n, child)
	s.expect(termAfter == term && voteAfter == vote, "the split changed the child's vote from %d %v to %d %v", term, vote, termAfter, voteAfter)
	s.await("the child's state after a crash", func() bool { return n.report(child).Region != nil })
	s.settle()
	s.expect(s.tracedOn(n, trace.SnapshotInstalled, child) == 0, "the child needed a snapshot")
}

func TestHazard13NewerRequestReachesLaggingReplica(t *testing.T) {
	s := newScript(t, 1, keepLogs)
	n := s.bystander(s.left)
	s.deafen(n, s.left)
	s.split(boundary / 2)
	tape := s.record(channel.RegionCommand)
	s.fill()
	s.await("the leader's tail to drain", func() bool { return s.leader().parts.Journal.View().Ledger.Tail.Memory() == 0 })
	s.tap = nil
	before := n.report(s.left)
	s.expect(before.Region.Epoch != s.regionOf(0).Epoch, "the replica does not lag")

	s.play(s.toAll(*tape))
	s.expect(sameState(n.report(s.left), before), "the lagging replica took a command")
	s.expect(errors.Is(s.readLocally(n, s.leader()), multiregion.ErrUnavailable), "the lagging replica served a read that it lacks writes for")
	s.expect(s.readLocally(n, n) == nil, "the lagging member dropped the tail that its replica lacks")
	s.settle()
}

func TestHazard14SleepingGroupElects(t *testing.T) {
	s := newScript(t, 1)
	s.awaitSleep()
	s.leaderOf(s.right).crash()
	s.expect(s.sim.RunUntil(5*simElection, func() bool { return s.leaderOf(s.right) != nil }), "no election in time")
	s.settle()
}

func TestHazard14SleepingGroupCreatesMissingReplica(t *testing.T) {
	s := newScript(t, 1)
	n := s.bystander(s.left)
	n.crash()
	child := s.split(boundary / 2)
	s.cutLogs()
	s.awaitSleep()
	n.start()
	s.await("the missing replica", func() bool { return s.tracedOn(n, trace.SnapshotInstalled, child) > 0 })
	s.settle()
}
