// Package node puts together the parts of a member, or of a store, that run on
// its loop, and the services that clients reach them through. It is given its
// clock, network and disks, so the simulator runs it exactly as a process does.
// It opens no file or socket, and starts no goroutine.
package node

import (
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regionnode"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// Platform is what a node runs on. Only wiring sees it whole: each component is given the few fields that it uses.
type Platform struct {
	Self    raftimpl.NodeID
	Loop    loop.Loop
	Network peer.Network
	Rand    *rand.Rand // for steps only
	Logger  *slog.Logger
	Trace   trace.Tracer
	// Fail stops the node, which cannot go on safely.
	Fail func(error)
	Raft RaftConfig
	// Reseeded says that the store was once emptied, and the WAL kept.
	Reseeded bool

	// Host is opened with HostConfig, and the other two by OpenMVCC.
	Host         *host.Host
	Store        *mvcc.Store
	FlushTracker *mvcc.FlushTracker
}

// RaftConfig is the settings that all of a node's Raft groups share.
type RaftConfig struct {
	Heartbeat, ElectionTimeout time.Duration
	// CatchUpEntries is how many entries a log keeps, when it is cut, for replicas that lag.
	CatchUpEntries int
}

// HostConfig returns the settings of the node's Raft host, with its WAL in walDir.
func (p *Platform) HostConfig(walDir disk.Dir) host.Config {
	return host.Config{
		Self: p.Self, Loop: p.Loop, Network: p.Network, Rand: p.Rand, Logger: p.Logger, Trace: p.Trace, Fail: p.Fail,
		WAL: walDir, WALOptions: wal.Options{Logger: p.Logger},
		Heartbeat: p.Raft.Heartbeat, ElectionTimeout: p.Raft.ElectionTimeout, CatchUpEntries: p.Raft.CatchUpEntries,
	}
}

// OpenMVCC opens the MVCC store on an engine, and the tracker of its flushes.
func (p *Platform) OpenMVCC(e engine.Engine) (err error) {
	if p.Store, err = mvcc.OpenStore(e); err == nil {
		p.FlushTracker = mvcc.NewFlushTracker(p.Store, p.Loop, p.Fail)
	}
	return err
}

// openRegions starts the node's replicas. polled is told of the cluster's nodes whenever the placement driver names different ones.
func (p *Platform) openRegions(founders []raftimpl.NodeID, polled func([]multiregion.Address)) (*regionnode.Node, error) {
	return regionnode.Open(regionnode.Config{
		Self: p.Self, Loop: p.Loop, Network: p.Network, Host: p.Host, Store: p.Store, FlushTracker: p.FlushTracker, Rand: p.Rand,
		Logger: p.Logger, Trace: p.Trace, Fail: p.Fail, ElectionTimeout: p.Raft.ElectionTimeout, Reseeded: p.Reseeded,
		Founders: founders, NodesChanged: polled,
	})
}
