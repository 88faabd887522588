package scrub

import (
	"slices"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/multiregion/reader"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/sim/simrot"
	"github.com/hmetcd/hmetcd/internal/trace"
)

const (
	electionTimeout = regiontest.ElectionTimeout
	// intact is the history of a good copy. The other two are as large, so only their checksums differ.
	intact, altered, alteredOtherwise = "a=1 x=2", "a=1 x=7", "a=1 x=8"
)

// node holds the only region, which is on all the nodes of its cluster.
type node struct {
	*Scrubber
	data     *local.Data
	rot      *simrot.Values
	region   *multiregion.Descriptor
	passes   int
	indexErr error
}

func (n *node) RegionAt([]byte) *multiregion.Descriptor { return n.region }
func (n *node) HasState() bool                          { return true }
func (n *node) VerifyIndex() error                      { return n.indexErr }

func (n *node) NextRegion([]byte) (mvcc.Span, *multiregion.Descriptor, int64) {
	return n.region.Span, n.region, 0
}

func (n *node) subrange() *local.Subrange {
	_, s := n.data.Published().At(nil)
	return s
}

// hold gives the node a new copy, in two subranges if split is set.
func (n *node) hold(t *testing.T, script string, split bool) {
	h, spans := regiontest.NewHistory(script), []mvcc.Span{{}}
	if split {
		spans = []mvcc.Span{regiontest.Span("", "m"), regiontest.Span("m", "")}
	}
	for _, span := range spans {
		regiontest.Hold(t, n.data, h, span, regiontest.Through(h.Revision()))
	}
}

type cluster struct {
	*regiontest.World
	// nodes has node 1 first, which is the only one that scrubs.
	nodes []*node
	down  []raftimpl.NodeID
}

// newCluster has a node for each history. Node 2 holds its copy in two subranges.
func newCluster(t *testing.T, scripts ...string) *cluster {
	c := &cluster{World: regiontest.NewWorld()}
	c.Net.Blocked = func(_, to raftimpl.NodeID, _ channel.ID, _ []byte) bool { return slices.Contains(c.down, to) }
	region := regiontest.Region(1, "", "", 1, []raftimpl.NodeID{1, 2, 3}[:len(scripts)]...)
	for i, id := range region.Voters() {
		n, l := &node{region: region}, c.NewLoop()
		n.data, n.rot = regiontest.NewDamageableData(t)
		network := c.Net.Join(id, l)
		n.hold(t, scripts[i], id == 2)
		n.Scrubber = New(Config{
			Self: id, Loop: l, Network: network, Data: n.data, Replicas: n, Logger: regiontest.Logger,
			Copies: reader.NewSource(id, n.data, network, electionTimeout),
			Trace:  func(trace.Event) { n.passes++ }, ElectionTimeout: electionTimeout,
		})
		c.nodes = append(c.nodes, n)
	}
	c.nodes[0].Start(t.Context(), time.Hour, c.nodes[0])
	return c
}

func (c *cluster) scrub(t *testing.T) {
	t.Helper()
	done := false
	c.nodes[0].Scrub(func() { done = true })
	if !c.RunUntil(electionTimeout, func() bool { return done }) {
		t.Fatal("the pass did not end")
	}
}

func TestComparingCopies(t *testing.T) {
	for _, tc := range []struct {
		name              string
		copies            []string
		change            func(*cluster)
		corrupt, disputed bool
	}{
		{name: "all agree", copies: []string{intact, intact, intact}},
		{name: "a single copy", copies: []string{intact}},
		{name: "another copy is wrong", copies: []string{intact, altered, intact}},
		{name: "the others are further", copies: []string{intact, intact + " a=3", intact + " -x"}},
		{name: "the others lag", copies: []string{intact, "a=1", "a=1"}},
		{name: "this copy is wrong", copies: []string{altered, intact, intact}, corrupt: true},
		{name: "this copy is wrong, and the others are further", copies: []string{altered, intact + " a=3", intact + " -x"}, corrupt: true},
		{name: "all three differ", copies: []string{intact, altered, alteredOtherwise}, disputed: true},
		{name: "two copies differ", copies: []string{intact, altered}, disputed: true},
		{name: "the third copy is out of reach", copies: []string{altered, intact, intact}, change: func(c *cluster) { c.down = []raftimpl.NodeID{3} }},
		{name: "a single copy lacks a record", copies: []string{intact}, change: func(c *cluster) { c.nodes[0].subrange().Usage.Keys++ }, corrupt: true},
		{name: "the differing copy lacks a record", copies: []string{intact, altered + " a=3"}, change: func(c *cluster) { c.nodes[1].subrange().Usage.Keys++ }},
	} {
		c := newCluster(t, tc.copies...)
		if tc.change != nil {
			tc.change(c)
		}
		c.scrub(t)
		n := c.nodes[0]
		corrupt, got := n.data.Health(n.subrange()) == local.Corrupt, n.Condition()
		if corrupt != tc.corrupt || got.Disputed != tc.disputed || n.DamageAssessed() != tc.corrupt {
			t.Errorf("%s: corrupt is %v, and the condition %+v", tc.name, corrupt, got)
		}
	}
}

func TestRoutinePassesComeSoonAndThenAtTheInterval(t *testing.T) {
	c := newCluster(t, intact)
	for _, step := range []struct {
		wait   time.Duration
		passes int
	}{{(firstPassAfter - 1) * electionTimeout, 0}, {3 * electionTimeout, 1}, {59 * time.Minute, 1}, {2 * time.Minute, 2}} {
		c.Run(step.wait)
		if got := c.nodes[0].passes; got != step.passes {
			t.Fatalf("%d passes, want %d", got, step.passes)
		}
	}
}

func TestADisputeIsLookedAtAgainSoon(t *testing.T) {
	c := newCluster(t, intact, altered, alteredOtherwise)
	c.Run((firstPassAfter + 2) * electionTimeout)
	if !c.nodes[0].Condition().Disputed {
		t.Fatal("no dispute")
	}
	// A snapshot would do this.
	c.nodes[2].data = regiontest.NewData(t)
	c.nodes[2].hold(t, intact, false)
	New(Config{Network: c.Net.Join(3, c.NewLoop()), Data: c.nodes[2].data})
	c.Run((firstPassAfter + 2) * electionTimeout)
	if c.nodes[0].Condition().Disputed {
		t.Error("the dispute has outlasted its cause")
	}
}

func TestRepairStates(t *testing.T) {
	c := newCluster(t, intact, intact, intact)
	n := c.nodes[0]
	expect := func(repair multiregion.RepairState, verified bool) {
		t.Helper()
		if got := n.Condition(); got.Repair != repair || got.OtherCopiesVerified != verified {
			t.Fatalf("the condition is %+v, want the state %d and verified %v", got, repair, verified)
		}
	}
	if n.AcceptReseed() {
		t.Fatal("a node without damage accepts a reseed")
	}

	// Node 2 has damage that nobody has met, and node 3 is out of reach.
	c.nodes[1].subrange().Usage.Keys++
	c.down = []raftimpl.NodeID{3}
	n.data.Store().NoteDamage(mvcc.ErrDamaged)
	expect(multiregion.RepairAssessing, false)
	c.Run(5 * electionTimeout)
	expect(multiregion.RepairAssessed, false)
	c.down = nil
	c.Run(2 * electionTimeout)
	expect(multiregion.RepairAssessed, true)

	if !n.AcceptReseed() || n.AcceptReseed() {
		t.Error("a damaged node must accept a reseed exactly once")
	}
	expect(multiregion.RepairReseeding, true)
}

func TestADamagedChangeIndexIsReported(t *testing.T) {
	c := newCluster(t, intact)
	n := c.nodes[0]
	n.indexErr = mvcc.ErrDamaged
	c.scrub(t)
	if got := n.Condition(); !got.JournalIndexDamaged || got.Repair != multiregion.RepairAssessed || n.data.Health(n.subrange()) != local.Suspect {
		t.Errorf("the condition is %+v, and the replica's health %d", got, n.data.Health(n.subrange()))
	}
}
