package host

import (
	"bytes"
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"
	"weak"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
)

// trio returns a settled group on three nodes, its leader and a follower.
func trio(t *testing.T, maySleep bool) (h *history, leader, follower *testMachine) {
	w := newWorld(t, 1, 3)
	h = w.found(maySleep, 1, 2, 3)
	w.startAll()
	leader = h.settle()
	return h, leader, h.on(leader.id.Node%3 + 1)
}

func sleepers(t *testing.T, groups int) *world {
	w := newWorld(t, 1, 3)
	for range groups {
		w.found(true, 1, 2, 3)
	}
	w.startAll()
	w.awaitSleep()
	return w
}

func (w *world) awaitSleep() {
	w.t.Helper()
	for _, h := range w.groups {
		h.awaitSleep()
	}
	w.sim.Run(electionTimeout)
}

// commit proposes n times on the leader, and waits until it has applied them.
func (h *history) commit(n int, data []byte) (last raftimpl.Position) {
	h.t.Helper()
	leader := h.leader()
	for range n {
		var err error
		if last, err = leader.propose(data); err != nil {
			h.t.Fatal(err)
		}
	}
	h.await("commit", func() bool { return leader.group.durable >= last.Index })
	h.sim.Run(heartbeat)
	return last
}

func (m *testMachine) logLength() int { return len(m.group.replica.Stored().Entries) }

func TestIdleGroupsCostOnlyPings(t *testing.T) {
	var before, after runtime.MemStats
	const groups = 1000
	w := sleepers(t, groups)
	payloads, jobs := 0, w.node(1).jobs
	w.tap = func(_, _ raftimpl.NodeID, _ channel.ID, payload []byte) bool {
		if payloads++; len(payload) != bootBytes {
			t.Fatalf("a payload of %d bytes", len(payload))
		}
		return false
	}
	w.sim.Run(100 * heartbeat)
	n := w.node(1)
	if payloads != 6*100 || len(n.host.awake.groups) != 0 || n.jobs != jobs {
		t.Errorf("%d pings, %d groups ticking, %d jobs", payloads, len(n.host.awake.groups), n.jobs-jobs)
	}
	if kept := w.groups[0].on(1).logLength(); kept != 0 {
		t.Errorf("an idle log keeps %d entries", kept)
	}

	runtime.GC()
	runtime.ReadMemStats(&before)
	w.tap = nil
	n.crash()
	w.sim.Run(2 * heartbeat)
	runtime.GC()
	runtime.ReadMemStats(&after)
	size := (int(before.HeapAlloc) - int(after.HeapAlloc)) / groups
	if t.Logf("%d bytes a replica", size); size < 256 || size > 4<<10 {
		t.Errorf("an idle replica takes %d bytes", size)
	}
	runtime.KeepAlive(w)
}

func TestGroupsShareWritesAndPayloads(t *testing.T) {
	w := sleepers(t, 300)
	payloads, jobs := 0, w.node(1).jobs
	w.tap = func(_, _ raftimpl.NodeID, _ channel.ID, _ []byte) bool { payloads++; return false }
	for _, h := range w.groups {
		if _, err := h.leader().propose([]byte("x")); err != nil {
			t.Fatal(err)
		}
	}
	for _, h := range w.groups {
		h.settle()
	}
	if writes := w.node(1).jobs - jobs; writes > 10 || payloads > 60 {
		t.Errorf("300 commits took %d writes on a node and %d payloads", writes, payloads)
	}
}

func TestSleepersElectAfterADeathOrAQuickRestart(t *testing.T) {
	for _, restart := range []bool{false, true} {
		w := sleepers(t, 100)
		start := w.sim.Now()
		w.node(1).crash()
		if restart {
			// Its own replicas stay down, so only the boot ID can tell the others.
			for _, h := range w.groups {
				w.node(1).saved[h.id] = savedReplica{serial: 1, destroyed: true}
			}
			w.node(1).start()
		}
		for _, h := range w.groups {
			w.await("leader", func() bool { return h.leader() != nil })
		}
		if took := w.sim.Now().Sub(start); took > 4*electionTimeout {
			t.Errorf("the elections took %v", took)
		}
		if w.node(2).host.Alive(1) != restart {
			t.Errorf("Alive is %v", !restart)
		}
	}
}

func TestSleeperCreatesAMissingReplicaWhenItsNodeComes(t *testing.T) {
	w := newWorld(t, 1, 3)
	h := w.found(true, 1, 2)
	w.node(1).start()
	w.node(2).start()
	if _, err := h.settle().change(makeLearner, 3); err != nil {
		t.Fatal(err)
	}
	w.awaitSleep()
	w.node(3).start()
	h.settle()
	if h.on(3).state.Index != h.latest.Index {
		t.Error("the replica has no state")
	}
}

func TestIdleLogsPinNoSegments(t *testing.T) {
	w := sleepers(t, 3)
	n, stopped := w.node(1), w.groups[1].on(1)
	stopped.stop()
	for range 400 {
		w.groups[0].commit(1, make([]byte, 1000))
	}
	if files, err := n.disk.List(); err != nil || len(files) > 10 {
		t.Errorf("files: %v, %v", files, err)
	}
	n.crash()
	n.start()
	for _, h := range w.groups {
		if h.on(1).group.Status().Term < 2 {
			t.Errorf("group %d lost its log", h.id)
		}
	}
}

func TestLogKeepsCatchUpEntriesAndFreesTheRest(t *testing.T) {
	h, leader, _ := trio(t, false)
	data := make([]byte, 1000)
	pointer := weak.Make(&data[0])
	h.commit(1, data)
	h.commit(h.catchUpEntries, nil)
	if runtime.GC(); pointer.Value() != nil || leader.logLength() != h.catchUpEntries {
		t.Errorf("the log has %d entries; the cut one is in memory: %v", leader.logLength(), pointer.Value() != nil)
	}
}

func TestLogIsKeptUntilTheStateIsDurable(t *testing.T) {
	h, _, follower := trio(t, true)
	h.awaitSleep()
	follower.stalled = true
	h.commit(50, nil)
	h.sim.Run(electionTimeout)
	if follower.logLength() != 50 {
		t.Errorf("the log has %d entries", follower.logLength())
	}
}

func TestDropLog(t *testing.T) {
	h, _, follower := trio(t, false)
	n := follower.node
	follower.stop()
	if logs := n.host.Logs(); !slices.Equal(logs, []wal.LogID{{Group: h.id, Serial: 1}}) {
		t.Fatalf("logs after Stop: %v", logs)
	}
	follower.destroy()
	h.sim.Run(electionTimeout)
	n.crash()
	if _, logs, err := wal.Open(n.disk, wal.Options{}); err != nil || len(logs) != 0 {
		t.Errorf("logs after DropLog: %v, %v", logs, err)
	}
}

func TestLargeProposalArrivesWhole(t *testing.T) {
	h, _, _ := trio(t, false)
	before := h.latest.Index
	if p := h.commit(1, bytes.Repeat([]byte("abc"), 2<<20)); p.Index != before+6 {
		t.Errorf("6 MiB took %d entries", p.Index-before)
	}
	h.settle()
}

func TestContact(t *testing.T) {
	h, leader, follower := trio(t, false)
	age := func(m *testMachine) time.Duration { return h.sim.Now().Sub(m.group.Contact()) }
	h.isolate(follower.id.Node)
	h.sim.Run(electionTimeout)
	if age(leader) > 2*heartbeat || age(follower) < electionTimeout-heartbeat || age(follower) > electionTimeout+2*heartbeat {
		t.Errorf("with one follower cut off: leader %v, follower %v", age(leader), age(follower))
	}
	h.isolate(leader.id.Node)
	h.sim.Run(3 * electionTimeout)
	if age(leader) < 3*electionTimeout || age(leader) > 3*electionTimeout+2*heartbeat {
		t.Errorf("with the leader cut off: %v", age(leader))
	}
}

func TestDropSilencesOneGroup(t *testing.T) {
	w := sleepers(t, 2)
	w.drop = func(g raftimpl.GroupID, _ raftimpl.NodeID) bool { return g == 1 }
	leader := w.groups[0].leader()
	p, err := leader.propose(nil)
	w.groups[1].commit(1, nil)
	w.await("the end of the leadership", func() bool { return !leader.group.leads() })
	if err != nil || w.groups[0].latest.Index >= p.Index {
		t.Errorf("error %v, applied %v", err, w.groups[0].latest.Position)
	}
}

func TestStoppedGroupRefusesProposals(t *testing.T) {
	_, leader, _ := trio(t, false)
	leader.stop()
	if _, err := leader.propose(nil); !errors.Is(err, raftimpl.ErrNotLeader) {
		t.Errorf("got %v", err)
	}
}

func TestGarbageHarmsNothing(t *testing.T) {
	h, leader, follower := trio(t, false)
	for range 20000 {
		payload := make([]byte, h.rand.IntN(40))
		for i := range payload {
			payload[i] = byte(h.rand.Uint32() >> pick(h.world, []int{24, 31}))
		}
		// Garbage can spell a valid message, so it goes to a group that nobody has.
		if len(payload) > bootBytes {
			payload[1], payload[bootBytes] = 99, 99
		}
		leader.node.host.onUnknown = nil
		leader.node.host.receive(follower.id.Node, payload)
		leader.node.host.receivePacket(follower.id.Node, payload)
	}
	h.settle()
	h.commit(1, nil)
}
