package replica

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

const (
	done      = multiregion.ResultDone
	refused   = multiregion.ResultRefused
	undecided = multiregion.ResultUndecided
	// settleTime is long enough for an election and a forced flush.
	settleTime = 10 * time.Second
)

type node struct {
	*regiontest.Node
	set      *Set
	data     *local.Data
	reseeded bool
	// noRoom is the node's answer to a snapshot.
	noRoom error
}

// cluster is four nodes with real Raft groups, of which the first three are founders. The test plays the driver and the shipper.
type cluster struct {
	*regiontest.World
	t     *testing.T
	nodes []*node

	driver  peer.Network
	attempt multiregion.AttemptID
	result  *multiregion.Result
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{World: regiontest.NewWorld(), t: t}
	for id := range raftimpl.NodeID(4) {
		c.nodes = append(c.nodes, &node{Node: c.NewNode(id + 1)})
		c.start(c.nodes[id])
	}
	c.driver = c.Net.Join(9, c.NewLoop())
	c.driver.Handle(channel.RegionResult, func(_ raftimpl.NodeID, payload []byte) {
		if attempt, res, err := multiregion.DecodeResult(payload); err == nil && attempt == c.attempt {
			c.result = &res
		}
	})
	return c
}

func (c *cluster) start(n *node) {
	n.Start(c.t, 1, 2, 3, 4)
	n.data = local.NewData(n.Store)
	var err error
	n.set, err = Open(Config{
		Self: n.ID, Loop: n.Loop, Network: n.Network, Host: n.Host, Data: n.data, FlushTracker: n.FlushTracker, Logger: regiontest.Logger,
		Fail: func(err error) { c.t.Fatal(err) }, ElectionTimeout: regiontest.ElectionTimeout, Founders: []raftimpl.NodeID{1, 2, 3}, Reseeded: n.reseeded,
		CheckRoomForSnapshot: func(int64) error { return n.noRoom }, DamageAssessed: func() bool { return false },
	})
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) crash(n *node) {
	n.Crash()
	n.set = nil
}

func (c *cluster) restartAll() {
	for _, n := range c.nodes {
		c.crash(n)
	}
	for _, n := range c.nodes {
		c.start(n)
	}
}

// leader waits until a region has a leader.
func (c *cluster) leader(id multiregion.RegionID) (leader *node) {
	c.t.Helper()
	elected := func() bool {
		for _, leader = range c.nodes {
			if leader.set != nil && leader.set.Leader(id) == leader.ID {
				return true
			}
		}
		return false
	}
	if !c.RunUntil(settleTime, elected) {
		c.t.Fatalf("region %d has no leader", id)
	}
	return leader
}

// follower returns a founder that leads none of some regions.
func (c *cluster) follower(ids ...multiregion.RegionID) *node {
	return c.nodes[slices.IndexFunc(c.nodes, func(n *node) bool {
		return !slices.ContainsFunc(ids, func(id multiregion.RegionID) bool { return c.leader(id) == n })
	})]
}

func (c *cluster) sendTo(n *node, id multiregion.RegionID, command []byte) multiregion.Result {
	c.t.Helper()
	c.attempt++
	c.result = nil
	c.driver.Send(n.ID, channel.RegionCommand, multiregion.Proposal{Attempt: c.attempt, Region: id, Command: command}.Encode())
	if !c.RunUntil(settleTime, func() bool { return c.result != nil }) {
		c.t.Fatalf("region %d did not answer", id)
	}
	return *c.result
}

// send proposes a command to a region's leader, and returns the descriptors in its answer, which must have a code.
func (c *cluster) send(id multiregion.RegionID, command multiregion.Command, want multiregion.ResultCode) []*multiregion.Descriptor {
	c.t.Helper()
	res := c.sendTo(c.leader(id), id, multiregion.EncodeCommand(command))
	if res.Code != want {
		c.t.Fatalf("region %d answered %T with the code %d, want %d", id, command, res.Code, want)
	}
	return res.Regions
}

// ship sends a region its share of the history in (after, through].
func (c *cluster) ship(d *multiregion.Descriptor, h *regiontest.History, after, through mvcc.Revision, want multiregion.ResultCode) {
	c.t.Helper()
	c.send(d.ID, &multiregion.Batch{
		Epoch: d.Epoch, From: []multiregion.SpanRevision{{Span: d.Span, Through: after}}, To: regiontest.Through(through), Writes: h.Writes(d.Span, after, through),
	}, want)
}

// expect lets the cluster settle. Then each of some nodes must have these
// replicas, in the form "1[,m) 2[m,) 3?", and these keys. The ? marks a replica without a state.
func (c *cluster) expect(nodes []*node, replicas, keys string) {
	c.t.Helper()
	c.Run(settleTime)
	for _, n := range nodes {
		var have []string
		for _, rp := range n.set.Reports() {
			if rp.Region == nil {
				have = append(have, fmt.Sprintf("%d?", rp.ID))
			} else {
				have = append(have, fmt.Sprintf("%d[%s,%s)", rp.ID, rp.Region.Span.Start, rp.Region.Span.End))
			}
		}
		if gotReplicas, gotKeys := strings.Join(have, " "), regiontest.List(c.t, n.data); gotReplicas != replicas || gotKeys != keys {
			c.t.Fatalf("node %v has %q with the keys %q, want %q with %q", n.ID, gotReplicas, gotKeys, replicas, keys)
		}
	}
}

func (c *cluster) founders() []*node { return c.nodes[:3] }

func firstRegion() *multiregion.Descriptor { return regiontest.Region(1, "", "", 1, 1, 2, 3) }

// split divides a region, and returns both halves.
func (c *cluster) split(d *multiregion.Descriptor, key string, child multiregion.RegionID) (left, right *multiregion.Descriptor) {
	c.t.Helper()
	halves := c.send(d.ID, multiregion.Split{Epoch: d.Epoch, Key: []byte(key), Child: child}, done)
	return halves[0], halves[1]
}
