package host

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
	"github.com/hmetcd/hmetcd/internal/sim/simnet"
)

const (
	heartbeat       = 20 * time.Millisecond
	electionTimeout = 10 * heartbeat
	// eventually is how long a test waits for anything. It is simulated time, so it does not depend on the machine's speed.
	eventually = 200 * electionTimeout
)

var firstPosition = raftimpl.Position{Index: 1, Term: 1}

// world is a cluster of real hosts and WALs on simulated disks and a simulated network.
type world struct {
	t      *testing.T
	rand   *rand.Rand
	sim    *simloop.Simulator
	net    *simnet.Network
	nodes  []*testNode // node i+1
	groups []*history  // group i+1

	catchUpEntries int
	segmentBytes   int64
	// rough makes machines slow, and lets them refuse and fail snapshots.
	rough bool
	// chunks is the length of a snapshot.
	chunks int
	cut    map[[2]raftimpl.NodeID]bool
	// tap sees every payload that is not cut off, and may block it.
	tap  func(from, to raftimpl.NodeID, ch channel.ID, payload []byte) bool
	drop func(raftimpl.GroupID, raftimpl.NodeID) bool

	reached map[string]int
	trace   uint64 // a digest of all traffic and its timing
}

func newWorld(t *testing.T, seed uint64, nodes int) *world {
	r := rand.New(rand.NewPCG(seed, 0))
	w := &world{
		t: t, rand: r, sim: simloop.New(r),
		catchUpEntries: 8, segmentBytes: 8 << 10, chunks: 6,
		cut: map[[2]raftimpl.NodeID]bool{}, reached: map[string]int{},
	}
	w.net = simnet.New(w.sim, r)
	w.net.Blocked = func(from, to raftimpl.NodeID, ch channel.ID, payload []byte) bool {
		w.trace = digest(w.trace^uint64(w.sim.Now().UnixNano())^uint64(to), payload)
		return w.cut[[2]raftimpl.NodeID{from, to}] || w.tap != nil && w.tap(from, to, ch, payload)
	}
	for i := range nodes {
		w.nodes = append(w.nodes, &testNode{
			world: w, id: raftimpl.NodeID(i + 1), disk: simdisk.New(), saved: map[raftimpl.GroupID]savedReplica{},
		})
	}
	return w
}

// found adds a group, whose replicas start with their nodes.
func (w *world) found(maySleep bool, voters ...raftimpl.NodeID) *history {
	h := newHistory(w, raftimpl.GroupID(len(w.groups)+1), maySleep, voters)
	w.groups = append(w.groups, h)
	for _, id := range voters {
		w.node(id).saved[h.id] = savedReplica{serial: 1, state: h.first}
	}
	return h
}

func (w *world) startAll() {
	for _, n := range w.nodes {
		if n.host == nil {
			n.start()
		}
	}
}

func (w *world) node(id raftimpl.NodeID) *testNode { return w.nodes[id-1] }

func (w *world) chance(odds float64) bool { return w.rand.Float64() < odds }

func (w *world) within(d time.Duration) time.Duration {
	return time.Duration(w.rand.Int64N(int64(d)))
}

func pick[T any](w *world, list []T) T { return list[w.rand.IntN(len(list))] }

func (w *world) isolate(id raftimpl.NodeID) {
	for _, n := range w.nodes {
		w.cut[[2]raftimpl.NodeID{id, n.id}], w.cut[[2]raftimpl.NodeID{n.id, id}] = true, true
	}
}

func (w *world) await(what string, reached func() bool) {
	w.t.Helper()
	w.awaitWithin(eventually, what, reached)
}

func (w *world) awaitWithin(limit time.Duration, what string, reached func() bool) {
	w.t.Helper()
	if !w.sim.RunUntil(limit, reached) {
		w.t.Fatalf("no %s within %v\n%s", what, limit, w.describe())
	}
}

func (w *world) describe() string {
	var b bytes.Buffer
	for _, h := range w.groups[:min(len(w.groups), 5)] {
		fmt.Fprintf(&b, "group %d: applied %v\n", h.id, h.latest.Progress)
		for _, m := range h.machines() {
			log := m.group.replica.Stored()
			fmt.Fprintf(&b, "  %v: %+v, log (%d, %d], commit %d, applied %v, asleep %v\n", m.id, m.group.Status(),
				log.Cut.Index, m.group.LastIndex(), log.State.Commit, m.state.Progress, m.group.replica.Asleep())
		}
	}
	return b.String()
}

// testNode is one node through all its restarts.
type testNode struct {
	*world
	id    raftimpl.NodeID
	disk  *simdisk.Dir
	saved map[raftimpl.GroupID]savedReplica // the machines' own disk
	// jobDelay is added, at most, to each job.
	jobDelay  time.Duration
	diskFails bool

	loop     *slowLoop
	host     *Host // nil while the node is down
	machines map[raftimpl.GroupID]*testMachine
	// These count the sources and the sinks that have not ended.
	openSources, openSinks int
	jobs                   int
}

type savedReplica struct {
	serial    raftimpl.Serial
	state     state
	destroyed bool
}

type slowLoop struct {
	*simloop.Loop
	node *testNode
}

func (l *slowLoop) Go(job, done func()) {
	l.node.jobs++
	l.After(l.node.within(l.node.jobDelay+1), func() { l.Loop.Go(job, done) })
}

func (n *testNode) start() {
	n.loop = &slowLoop{n.sim.NewLoop(), n}
	host, err := Open(Config{
		Self: n.id, Loop: n.loop, Network: n.net.Join(n.id, n.loop),
		WAL: n.disk, WALOptions: wal.Options{SegmentBytes: n.segmentBytes},
		Rand: n.rand, Heartbeat: heartbeat, ElectionTimeout: electionTimeout, CatchUpEntries: n.catchUpEntries,
		Fail: n.fail,
		Drop: func(g raftimpl.GroupID, to raftimpl.NodeID) bool { return n.drop != nil && n.drop(g, to) },
	})
	if err != nil {
		n.t.Fatalf("node %v: %v", n.id, err)
	}
	n.host, n.machines, n.openSources, n.openSinks = host, map[raftimpl.GroupID]*testMachine{}, 0, 0
	var ids []raftimpl.NodeID
	for _, other := range n.nodes {
		ids = append(ids, other.id)
	}
	host.SetNodes(ids)
	host.OnUnknown(n.startUnknown)
	logs := host.Logs()
	for _, id := range logs {
		if saved := n.saved[id.Group]; saved.destroyed || saved.serial != id.Serial {
			host.DropLog(id)
		}
	}
	for _, h := range n.groups {
		if saved := n.saved[h.id]; saved.serial != 0 && !saved.destroyed {
			if m := n.run(h, saved); m.state.Index == 0 && m.group.LastIndex() > 0 {
				n.reached["uninitialised replica with a log"]++
			}
		}
	}
}

func (n *testNode) fail(err error) {
	if !n.diskFails {
		n.t.Fatalf("node %v: %v", n.id, err)
	}
	n.reached["disk failure"]++
	n.crash()
}

// crash cuts the power.
func (n *testNode) crash() {
	n.loop.Stop()
	n.net.Leave(n.id)
	n.disk.Crash(n.rand)
	n.host, n.machines, n.diskFails = nil, nil, false
}

// shutDown stops the node in good order.
func (n *testNode) shutDown() {
	n.loop.Stop()
	if err := n.host.Close(); err != nil && !n.diskFails {
		n.t.Fatalf("closing node %v: %v", n.id, err)
	}
	if n.openSources != 0 || n.openSinks != 0 {
		n.t.Fatalf("Close left %d sources and %d sinks open", n.openSources, n.openSinks)
	}
	n.crash()
}

func (n *testNode) startUnknown(id raftimpl.GroupID, serial raftimpl.Serial) {
	if serial <= n.saved[id].serial {
		return
	}
	if old := n.machines[id]; old != nil {
		old.destroy()
	}
	if n.saved[id].serial != 0 {
		n.reached["return under a new serial"]++
	}
	n.saved[id] = savedReplica{serial: serial}
	n.run(n.groups[id-1], n.saved[id])
}

func (n *testNode) run(h *history, saved savedReplica) *testMachine {
	m := &testMachine{node: n, history: h, id: raftimpl.ReplicaID{Node: n.id, Serial: saved.serial}, state: saved.state}
	m.group = n.host.Start(Options{ID: h.id, Serial: saved.serial, Machine: m, From: saved.state.Progress, MaySleep: h.maySleep})
	n.machines[h.id] = m
	if m.state.Index == 0 && slices.Contains(h.first.Members.Voters, m.id) {
		n.loop.After(n.within(4*electionTimeout), m.initialize)
	}
	return m
}
