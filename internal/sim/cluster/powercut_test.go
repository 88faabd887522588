package cluster

import (
	"fmt"
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// checkpointSteps are the changes that replace a checkpoint, and walSteps those of a write to the WAL.
const checkpointSteps, walSteps = 5, 2

func checkpointOften(s *shape) { s.checkpointEntries = 5 }

// fallBehind restarts a node that needs snapshots, and for now lets it hear of one group only.
func (s *script) fallBehind(heard multiregion.RegionID) *simNode {
	n := s.bystander(s.left)
	n.crash()
	for trims := s.tracedOn(s.leader(), trace.JournalCheckpointed, 0); s.tracedOn(s.leader(), trace.JournalCheckpointed, 0) < trims+2; {
		s.put(0)
		s.pass(simElection)
	}
	s.cutLogs()
	s.drop = func(group multiregion.RegionID, _, to raftimpl.NodeID) bool { return to == n.id && group != heard }
	n.start()
	return n
}

// cutPowerWithin writes until the node meets a disk that was told to fail, and restarts it.
func (s *script) cutPowerWithin(n *simNode) {
	s.t.Helper()
	n.diskFails = true
	for began := s.sim.Now(); n.run != nil; s.put(0) {
		s.expect(s.sim.Now().Sub(began) < eventually, "the disk was not used")
		s.pass(simElection)
	}
	n.start()
}

func TestPowerCutWhileAJournalSnapshotIsInstalled(t *testing.T) {
	s := newScript(t, 1, checkpointOften)
	outcomes := map[bool]int{}
	for round := 0; round <= checkpointSteps || len(outcomes) < 2; round++ {
		s.expect(round < 100, "every power cut had the same result: %v", outcomes)
		n := s.fallBehind(multiregion.RegionID(journal.GroupID))
		installs, before := s.tracedOn(n, trace.JournalSnapshotInstalled, 0), n.parts.Journal.View().Revision
		if n.flushFails = round == 0; round > 0 {
			n.checkpoints.FailAfter(min(round, checkpointSteps) - 1)
		}
		s.cutPowerWithin(n)
		s.expect(s.tracedOn(n, trace.JournalSnapshotInstalled, 0) == installs, "the power failed after the installation")
		outcomes[n.parts.Journal.View().Revision > before]++
		s.settle()
	}
}

func TestPowerCutWhileARegionSnapshotIsInstalled(t *testing.T) {
	s := newScript(t, 1, checkpointOften)
	outcomes := map[bool]int{}
	for round := 0; len(outcomes) < 2; round++ {
		s.expect(round < 100, "every power cut had the same result: %v", outcomes)
		n := s.fallBehind(s.left)
		before := n.report(s.left)
		s.awaitEvent(trace.SnapshotStaged, n)
		// With the staged keys flushed, the state that names them is as likely to survive as not.
		if round > 0 {
			s.expect(n.engine.Flush() == nil, "the staged keys were not flushed")
		}
		n.flushFails = true
		s.cutPowerWithin(n)
		outcomes[sameState(n.report(s.left), before)]++
		s.settle()
	}
}

// The leader has been told that the snapshot is safe, and the WAL still holds the log from before it.
func TestAnInstalledSnapshotSurvivesAPowerCut(t *testing.T) {
	for step := range walSteps + 1 {
		t.Run(fmt.Sprint("after ", step, " steps of the WAL"), func(t *testing.T) {
			s := newScript(t, uint64(step), checkpointOften)
			n := s.fallBehind(multiregion.RegionID(journal.GroupID))
			s.awaitEvent(trace.JournalSnapshotInstalled, n)
			installed := n.parts.Journal.View().Revision
			n.wal.FailAfter(step)
			s.cutPowerWithin(n)
			s.expect(n.parts.Journal.View().Revision >= installed, "the journal's snapshot is gone")
			s.settle()

			n = s.fallBehind(s.left)
			s.awaitEvent(trace.SnapshotInstalled, n)
			region := n.report(s.left)
			n.wal.FailAfter(step)
			s.cutPowerWithin(n)
			s.expect(n.report(s.left).Applied >= region.Applied, "the region's snapshot is gone")
			s.settle()
		})
	}
}
