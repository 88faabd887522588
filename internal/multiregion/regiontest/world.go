package regiontest

import (
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
	"github.com/hmetcd/hmetcd/internal/sim/simnet"
)

// ElectionTimeout is that of every simulated node.
const ElectionTimeout = time.Second

// Logger discards its lines.
var Logger = slog.New(slog.DiscardHandler)

// World is a simulated clock and a network without faults. Every World runs the same way.
type World struct {
	*simloop.Simulator
	Net  *simnet.Network
	Rand *rand.Rand
}

// NewWorld returns a world with no nodes.
func NewWorld() *World {
	r := rand.New(rand.NewPCG(1, 0))
	sim := simloop.New(r)
	return &World{Simulator: sim, Net: simnet.New(sim, r), Rand: r}
}

// Node is all that lies beneath a node's replicas. Its exported fields are replaced by each Start.
type Node struct {
	ID           raftimpl.NodeID
	Loop         *simloop.Loop
	Network      peer.Network
	Host         *host.Host
	Store        *mvcc.Store
	FlushTracker *mvcc.FlushTracker

	world  *World
	wal    *simdisk.Dir
	engine *simengine.Engine
}

// NewNode returns a node with an empty disk, which has not started.
func (w *World) NewNode(id raftimpl.NodeID) *Node {
	return &Node{ID: id, world: w, wal: simdisk.New(), engine: simengine.New(flushBytes)}
}

// Start opens what is on the node's disk, and joins the network. A failure of the node fails the test.
func (n *Node) Start(t testing.TB, all ...raftimpl.NodeID) {
	t.Helper()
	fail := func(err error) { t.Fatalf("node %v failed: %v", n.ID, err) }
	n.Loop = n.world.NewLoop()
	n.Network = n.world.Net.Join(n.ID, n.Loop)
	var err error
	n.Host, err = host.Open(host.Config{
		Self: n.ID, Loop: n.Loop, Network: n.Network, WAL: n.wal, WALOptions: wal.Options{SegmentBytes: 64 << 10}, Rand: n.world.Rand,
		Heartbeat: ElectionTimeout / 10, ElectionTimeout: ElectionTimeout, CatchUpEntries: 100, Logger: Logger, Fail: fail,
	})
	if err != nil {
		fail(err)
	}
	n.Host.SetNodes(all)
	if n.Store, err = mvcc.OpenStore(n.engine); err != nil {
		fail(err)
	}
	n.FlushTracker = mvcc.NewFlushTracker(n.Store, n.Loop, fail)
	n.FlushTracker.QuietFlushTimeout = 3 * time.Second
}

// Crash cuts the node's power, which loses some of what it has not synced or flushed.
func (n *Node) Crash() {
	n.Loop.Stop()
	n.world.Net.Leave(n.ID)
	n.wal.Crash(n.world.Rand)
	n.engine.Crash(n.world.Rand)
}
