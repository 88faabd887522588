package etcdserver

import (
	"log/slog"
	"net"
	"time"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/node"
	"github.com/hmetcd/hmetcd/internal/etcdserver/recovery"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// Config is a member's settings.
type Config struct {
	Name, DataDir        string
	PeerURLs, ClientURLs []string
	// PeerListeners belong to the member once Start has succeeded.
	PeerListeners []net.Listener
	// PeerDial, if not nil, replaces plain TCP.
	PeerDial peer.Dialer
	// WALDir, if not empty, holds the WAL apart from the data directory.
	WALDir string
	// SnapshotScratchDir, if not empty, is where snapshots are built, in place of the data directory.
	SnapshotScratchDir string

	// These count only for a new data directory. bootstrap.Config describes them.
	Cluster           uint64
	Self              raftimpl.NodeID
	InitialCluster    []datadir.Peer
	Existing          bool
	InitialClusterErr error

	Heartbeat, ElectionTimeout time.Duration
	// QuotaBytes limits the logical size of the keys' history, if it is positive.
	QuotaBytes     int64
	AutoCompaction AutoCompaction
	Placement      plan.Policy
	Auth           auth.Config

	// StrictReconfig refuses a change of members that would lose the quorum.
	StrictReconfig bool
	MaxLearners    int
	// InitialCorruptCheck compares this member's keys with the others' before it is ready.
	InitialCorruptCheck bool
	// CorruptCheckInterval, if positive, replaces the usual pause between two checks of the store.
	CorruptCheckInterval time.Duration
	// ForceNewCluster makes this member a cluster of its own before it starts.
	ForceNewCluster bool

	// SnapshotCount entries of the journal call for a checkpoint, after which
	// CatchUpEntries are kept for members that lag.
	SnapshotCount, CatchUpEntries int
	Logger                        *slog.Logger

	// wrapDisk lets a test come between the node and the directories of its WAL and its checkpoints.
	wrapDisk func(disk.Dir) disk.Dir
	// measureScratch, if not nil, lets a test say how much room there is for snapshots.
	measureScratch func(dir string) (int64, error)
}

// AutoCompaction says how much history to keep. At most one field is set; with neither, all is kept.
type AutoCompaction struct {
	Period    time.Duration
	Revisions int64
}

func (c Config) raft() node.RaftConfig {
	return node.RaftConfig{Heartbeat: c.Heartbeat, ElectionTimeout: c.ElectionTimeout, CatchUpEntries: c.CatchUpEntries}
}

func (c Config) bootstrap() bootstrap.Config {
	return bootstrap.Config{
		Name: c.Name, DataDir: c.DataDir, PeerURLs: c.PeerURLs, Dial: c.PeerDial,
		Cluster: c.Cluster, Self: c.Self, InitialCluster: c.InitialCluster, Existing: c.Existing, InitialClusterErr: c.InitialClusterErr,
	}
}

func (c Config) force() recovery.ForceConfig {
	return recovery.ForceConfig{
		DataDir: c.DataDir, WALDir: c.WALDir, Dial: c.PeerDial, Raft: c.raft(),
		CheckpointEntries: c.SnapshotCount, SplitBytes: c.Placement.SplitBytes, Logger: c.Logger,
	}
}

func (c Config) openDir(path string) (disk.Dir, error) {
	dir, err := disk.OpenDir(path)
	if err != nil || c.wrapDisk == nil {
		return dir, err
	}
	return c.wrapDisk(dir), nil
}

func (c Config) scratchRoom() func(dir string) (int64, error) {
	if c.measureScratch != nil {
		return c.measureScratch
	}
	return engine.Room
}
