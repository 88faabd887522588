// Package regionnode wires together the parts that every node has for its
// regions, whether it is a member or a store, and answers the placement driver
// on their behalf. It needs no journal in its process.
package regionnode

import (
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/multiregion/pause"
	"github.com/hmetcd/hmetcd/internal/multiregion/reader"
	"github.com/hmetcd/hmetcd/internal/multiregion/replica"
	"github.com/hmetcd/hmetcd/internal/multiregion/scrub"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// Config is what Open shares out among a node's parts.
type Config struct {
	Self         raftimpl.NodeID
	Loop         loop.Loop
	Network      peer.Network
	Host         *host.Host
	Store        *mvcc.Store
	FlushTracker *mvcc.FlushTracker
	Rand         *rand.Rand
	Logger       *slog.Logger
	Trace        trace.Tracer
	// Fail stops the node, which cannot go on safely.
	Fail            func(error)
	ElectionTimeout time.Duration

	// Reseeded says that the store was once emptied, and the WAL kept.
	Reseeded bool
	// Founders are the members that the cluster started with. A node among them starts out with the first region.
	Founders []raftimpl.NodeID
	// NodesChanged is told of all the cluster's nodes, whenever a poll lists other nodes or URLs than the last.
	NodesChanged func([]multiregion.Address)
}

// Node is the parts of one node that hold and serve regions. Give a component
// the part that it uses, and not the Node.
type Node struct {
	// Data is the regions' data in the node's store.
	Data *local.Data
	// Reads reads keys from the replicas of this node and others.
	Reads *reader.Source
	// Replicas applies the regions' logs to Data.
	Replicas *replica.Set
	// Scrubber looks for damage in Data, once it has been started.
	Scrubber *scrub.Scrubber
	// Pause takes the node out of the others' way while it is short of space.
	Pause *pause.Controller

	agent *agent
}

// Open starts the replicas in the store, and begins to answer other nodes. It is called before the loop runs.
func Open(c Config) (*Node, error) {
	firstSequence := c.Rand.Uint64()
	n := &Node{
		Data: local.NewData(c.Store),
		Pause: pause.NewController(pause.Config{
			Loop: c.Loop, Logger: c.Logger, Trace: c.Trace, ElectionTimeout: c.ElectionTimeout, SetSpace: c.Host.SetSpace,
		}),
	}
	var err error
	n.Replicas, err = replica.Open(replica.Config{
		Self: c.Self, Loop: c.Loop, Network: c.Network, Host: c.Host, Data: n.Data, FlushTracker: c.FlushTracker,
		Logger: c.Logger, Trace: c.Trace, Fail: c.Fail, ElectionTimeout: c.ElectionTimeout,
		Founders: c.Founders, Reseeded: c.Reseeded,
		CheckRoomForSnapshot: n.Pause.CheckRoomForSnapshot,
		DamageAssessed:       func() bool { return n.Scrubber.DamageAssessed() },
	})
	if err != nil {
		return nil, err
	}
	n.Reads = reader.NewSource(c.Self, n.Data, c.Network, 2*c.ElectionTimeout)
	n.Scrubber = scrub.New(scrub.Config{
		Self: c.Self, Loop: c.Loop, Network: c.Network, Data: n.Data, Replicas: n.Replicas, Copies: n.Reads,
		Logger: c.Logger, Trace: c.Trace, ElectionTimeout: c.ElectionTimeout, Reseeded: c.Reseeded,
	})
	n.agent = &agent{
		network: c.Network, replicas: n.Replicas, scrubber: n.Scrubber, pause: n.Pause,
		fail: c.Fail, nodesChanged: c.NodesChanged, sequence: firstSequence,
	}
	c.Network.Handle(channel.Poll, n.agent.handlePoll)
	c.Network.Handle(channel.Notice, n.agent.handleNotice)
	return n, nil
}

// HandOver prepares the node to stop. It has the driver send it nothing new, and
// starts to give away the regions that it leads. It reports whether it still
// leads any that another voter could take. It runs on the loop.
func (n *Node) HandOver() (leading bool) {
	n.agent.shuttingDown = true
	return n.Replicas.HandOver()
}
