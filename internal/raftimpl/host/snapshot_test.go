package host

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// fallBehind returns a follower that has just come back, behind the leader's log.
func fallBehind(t *testing.T) (*history, *testMachine) {
	h, _, follower := trio(t, false)
	follower.node.crash()
	h.commit(5*h.catchUpEntries, nil)
	follower.node.start()
	return h, h.on(follower.id.Node)
}

func (m *testMachine) awaitStage(stage receiveStage) {
	m.node.t.Helper()
	m.node.await("stage of a snapshot", func() bool { return m.group.receiver != nil && m.group.receiver.stage == stage })
}

func (w *world) expectReached(what string, want int) {
	w.t.Helper()
	if w.reached[what] != want {
		w.t.Errorf("%s: %d times, want %d", what, w.reached[what], want)
	}
}

func TestOneTransferSurvivesABadNetwork(t *testing.T) {
	h, _ := fallBehind(t)
	h.chunks = 200
	h.net.Loss, h.net.Duplication, h.net.MaxDelay = 0.15, 0.2, heartbeat/2
	h.settle()
	h.expectReached("snapshot installed", 1)
	h.expectReached("snapshot aborted", 0)
}

func TestSlowReceiverGetsEachChunkOnce(t *testing.T) {
	h, follower := fallBehind(t)
	follower.node.jobDelay = 2 * electionTimeout
	chunks := 0
	h.tap = func(_, _ raftimpl.NodeID, ch channel.ID, payload []byte) bool {
		if ch == channel.Snapshot && packetKind(payload[0]) == packetChunk {
			chunks++
		}
		return false
	}
	h.settle()
	if chunks != h.chunks {
		t.Errorf("sent %d chunks of %d", chunks, h.chunks)
	}
}

func TestBusyGroupKeepsTheLogAfterASnapshot(t *testing.T) {
	h, follower := fallBehind(t)
	follower.node.jobDelay = electionTimeout
	for h.reached["snapshot installed"] == 0 || follower.state.Index < 2000 {
		h.commit(3*h.catchUpEntries, nil)
		if h.latest.Index > 20000 {
			t.Fatal("the follower never catches up")
		}
		if follower.group.receiver == nil && follower.state.Index > 2 {
			follower.node.jobDelay = 0
		}
	}
	leader := h.settle()
	h.commit(1, nil)
	h.expectReached("snapshot installed", 1)
	if leader.logLength() != h.catchUpEntries {
		t.Errorf("the leader still keeps %d entries", leader.logLength())
	}
}

func TestManySnapshotsTakeTurns(t *testing.T) {
	w := sleepers(t, 60)
	w.node(3).crash()
	for _, h := range w.groups {
		h.settle()
		h.commit(2, nil)
	}
	w.awaitSleep()
	w.node(3).start()
	w.awaitSleep()
	w.expectReached("snapshot installed", 60)
	w.expectReached("snapshot aborted", 0)
}

func TestSnapshotWaitsForAnOutstandingApply(t *testing.T) {
	h, _, follower := trio(t, false)
	follower.stalled = true
	h.commit(1, nil)
	h.isolate(follower.id.Node)
	h.commit(5*h.catchUpEntries, nil)
	h.reconnect()
	follower.awaitStage(stageWritten)
	h.sim.Run(electionTimeout)
	h.expectReached("snapshot installed", 0)
	follower.stalled = false
	follower.resume()
	h.settle()
	h.expectReached("snapshot installed", 1)
}

func TestSinkEndsAtEveryStage(t *testing.T) {
	for stage, outcome := range map[receiveStage]string{stageWriting: "snapshot aborted", stageCommitting: "snapshot installed"} {
		h, follower := fallBehind(t)
		follower.awaitStage(stage)
		follower.stop()
		h.expectReached(outcome, 0)
		h.sim.Run(electionTimeout)
		h.expectReached(outcome, 1)
	}
}

func TestCloseInstallsACommittedSink(t *testing.T) {
	h, follower := fallBehind(t)
	follower.awaitStage(stageCommitting)
	h.await("Commit", func() bool { return follower.group.receiver.committed })
	h.leader().node.shutDown()
	follower.node.shutDown()
	h.expectReached("snapshot installed", 1)
	// The log on disk still ends before the snapshot.
	h.startAll()
	h.settle()
	h.expectReached("snapshot installed", 1)
}

func TestInitializeEndsTheSnapshot(t *testing.T) {
	w := newWorld(t, 1, 3)
	w.chunks = 200
	h := w.found(true, 1, 2, 3)
	w.node(3).saved[h.id] = savedReplica{}
	w.startAll()
	w.await("replica to be started", func() bool { return h.on(3) != nil })
	h.on(3).awaitStage(stageWriting)
	h.on(3).initialize()
	w.awaitSleep()
	w.expectReached("snapshot installed", 0)
	w.expectReached("snapshot aborted", 1)
	if h.leader().node.openSources != 0 {
		t.Error("the leader's source is still open")
	}
}

func TestReplicaThatDropsItsStateGetsASnapshotFromASleeper(t *testing.T) {
	h, _, follower := trio(t, true)
	h.awaitSleep()
	follower.stop()
	n := follower.node
	n.saved[h.id] = savedReplica{serial: 1}
	h.first.Members = raftimpl.Membership{} // so that nothing initialises it
	n.run(h, n.saved[h.id])
	h.awaitSleep()
	h.expectReached("snapshot installed", 1)
}
