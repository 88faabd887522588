package cluster

import (
	"bytes"
	"fmt"
	"hash/crc64"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
	"github.com/hmetcd/hmetcd/internal/sim/simnet"
	"github.com/hmetcd/hmetcd/internal/trace"
)

const (
	simHeartbeat = 30 * time.Millisecond
	simElection  = 10 * simHeartbeat
	simScrub     = 5 * time.Second
	// eventually is simulated time, so it does not depend on the machine's speed.
	eventually = 200 * time.Second
)

var traceTable = crc64.MakeTable(crc64.ISO)

// shape is a simulated cluster's settings.
type shape struct {
	members                           int // at the start
	placement                         plan.Policy
	checkpointEntries, catchUpEntries int
	// flushBytes is the size of an engine's memtable.
	flushBytes int
	// quietFlush is how long a node with few writes puts off a flush that only cuts logs.
	quietFlush time.Duration
	// strictReconfig is --strict-reconfig-check.
	strictReconfig bool
}

// world is a cluster of production nodes on a simulated clock, network and disks.
type world struct {
	shape
	t     *testing.T
	rand  *rand.Rand
	sim   *simloop.Simulator
	net   *simnet.Network
	began time.Time
	nodes []*simNode // the founders, with IDs from 1, and then the stores and later members

	model   *model
	history regionHistory
	clients clients
	recorder

	cut map[[2]raftimpl.NodeID]bool
	// drop, if set, loses the Raft messages of one group.
	drop func(group multiregion.RegionID, from, to raftimpl.NodeID) bool
	// tap, if set, sees every message, a node's to itself too, and may lose it.
	tap    func(message) bool
	stormy bool
	// clocksWereSet allows requests to be refused for the time of their IDs.
	clocksWereSet bool
	// gentle keeps faults from unseating the journal's leader.
	gentle bool
	// doomed, if set, has the members whose removal was asked for, which leaves three voters.
	doomed map[raftimpl.NodeID]bool
	digest uint64 // a digest of all traffic and its timing
}

type message struct {
	from, to raftimpl.NodeID
	channel  channel.ID
	payload  []byte
}

func newWorld(t *testing.T, r *rand.Rand, s shape) *world {
	w := &world{shape: s, t: t, rand: r, sim: simloop.New(r), cut: map[[2]raftimpl.NodeID]bool{}}
	w.began, w.reached, w.traced = w.sim.Now(), map[string]int{}, map[trace.Kind]int{}
	w.model, w.history = newModel(w), newRegionHistory()
	w.clients.writes = map[any]*write{}
	t.Cleanup(func() {
		for _, n := range w.running() {
			n.calls.stop()
		}
	})
	w.net = simnet.New(w.sim, r)
	w.net.Blocked = func(from, to raftimpl.NodeID, _ channel.ID, payload []byte) bool {
		w.digest = crc64.Update(w.digest^uint64(w.sim.Now().UnixNano())^uint64(to), traceTable, payload)
		return w.cut[[2]raftimpl.NodeID{from, to}]
	}
	for i := range s.members {
		w.addNode(raftimpl.NodeID(i+1), false)
	}
	w.model.members = w.founders()
	for _, n := range w.nodes {
		n.start()
	}
	loop.Every(w.sim.NewLoop(), simElection, func() {
		w.startAddedStores()
		for _, n := range w.running() {
			w.inspect(n)
		}
	})
	return w
}

func (w *world) founders() (all []journal.Member) {
	for _, n := range w.nodes[:w.members] {
		all = append(all, journal.Member{ID: n.id, Name: n.id.String()})
	}
	return all
}

// startAddedStores does an operator's part, even if AddStore's answer was lost.
func (w *world) startAddedStores() {
	for _, info := range w.listedNodes() {
		if w.node(info.ID) == nil {
			w.addNode(info.ID, true).start()
			w.reached["store added"]++
		}
	}
}

func (w *world) node(id raftimpl.NodeID) *simNode {
	if i := slices.IndexFunc(w.nodes, func(n *simNode) bool { return n.id == id }); i >= 0 {
		return w.nodes[i]
	}
	return nil
}

func (w *world) running() []*simNode {
	return slices.DeleteFunc(slices.Clone(w.nodes), func(n *simNode) bool { return n.run == nil })
}

func (w *world) runningMembers() []*simNode {
	return slices.DeleteFunc(w.running(), func(n *simNode) bool { return n.isStore || !n.serves })
}

// leader returns the member that runs a driver in the highest term, or nil.
func (w *world) leader() (leader *simNode) {
	term := func(n *simNode) raftimpl.Term { return n.parts.Journal.Group().Status().Term }
	for _, n := range w.nodes {
		if n.run != nil && !n.isStore && n.parts.Leader.Driver() != nil && (leader == nil || term(n) > term(leader)) {
			leader = n
		}
	}
	return leader
}

// listedRegions returns nothing while there is no driver, or it is busy.
func (w *world) listedRegions() (regions []multiregion.RegionInfo) {
	if leader := w.leader(); leader != nil {
		regions, _ = leader.parts.Leader.Driver().Regions()
	}
	return regions
}

func (w *world) listedNodes() (nodes []multiregion.NodeInfo) {
	if leader := w.leader(); leader != nil {
		nodes, _ = leader.parts.Leader.Driver().Nodes()
	}
	return nodes
}

func (w *world) chance(odds float64) bool { return w.rand.Float64() < odds }

func (w *world) within(d time.Duration) time.Duration { return time.Duration(w.rand.Int64N(int64(d))) }

func pick[T any](r *rand.Rand, list ...T) T { return list[r.IntN(len(list))] }

func (w *world) pass(d time.Duration) { w.sim.Run(d) }

// await stops right after the event that makes reached hold.
func (w *world) await(what string, reached func() bool) {
	w.t.Helper()
	if !w.sim.RunUntil(eventually, reached) {
		w.fatalf("never came to pass: %s", what)
	}
}

// awaitNoError is for a condition that is costly to check.
func (w *world) awaitNoError(check func() error) {
	w.t.Helper()
	deadline := w.sim.Now().Add(eventually)
	for err := check(); err != nil; err = check() {
		if w.sim.Now().After(deadline) {
			w.fatalf("after %v: %v", eventually, err)
		}
		w.pass(simElection / 3)
	}
}

func (w *world) fatalf(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("at %v: %s\n%s", w.sim.Now().Sub(w.began), fmt.Sprintf(format, args...), w.describe())
}

func (w *world) describe() string {
	var b bytes.Buffer
	fmt.Fprintf(&b, "%+v, revision %d\n", w.shape, w.model.revision)
	fmt.Fprintf(&b, "members: %+v\n", w.model.members)
	for _, r := range w.listedRegions() {
		fmt.Fprintf(&b, "directory: %s, %s, leader %v, %v\n", describeRegion(&r.Descriptor), r.State, r.Leader, r.Members)
	}
	for _, n := range w.running() {
		fmt.Fprintf(&b, "node %v\n", n.id)
		for _, rp := range n.regions.Replicas.Reports() {
			if rp.Region == nil {
				fmt.Fprintf(&b, "  region %d: serial %d, no state\n", rp.ID, rp.Serial)
				continue
			}
			fmt.Fprintf(&b, "  %s: serial %d, applied %d, %d bytes, leads %v, frozen %v\n",
				describeRegion(rp.Region), rp.Serial, rp.Applied, rp.Bytes, rp.Leads, rp.Frozen)
		}
	}
	return b.String()
}

func describeRegion(d *multiregion.Descriptor) string {
	return fmt.Sprintf("region %d %s at %v", d.ID, d.Span, d.Epoch)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
