// Package etcdserver is a member: it joins the journal, the sequencer, the
// regions and the watchers into etcd's services. It knows nothing of gRPC
// servers, flags or etcd's error texts.
package etcdserver

import (
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/watch"
	"github.com/hmetcd/hmetcd/internal/multiregion"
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

	// These count only for a new data directory.
	Cluster        uint64
	Self           raftimpl.NodeID
	InitialCluster []datadir.Peer
	Existing       bool
	// InitialClusterErr is why those make no sense, if they do not.
	InitialClusterErr error

	Heartbeat, ElectionTimeout time.Duration
	// QuotaBytes limits the logical size of the keys' history, if it is positive.
	QuotaBytes     int64
	AutoCompaction AutoCompaction
	Placement      multiregion.Placement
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
}

// Member is a running member.
type Member struct {
	*process
	access access
	ready  chan struct{}

	kv         KV
	leases     Leases
	cluster    Cluster
	membership Membership
	hashes     Hashes
	regions    Regions
	backups    Backups
	space      *Space
	auth       Auth
}

// Start opens the data directory and joins the cluster. It does not wait for a quorum.
func Start(ctx context.Context, c Config) (m *Member, err error) {
	if c.ForceNewCluster {
		if err := forceNewCluster(ctx, c); err != nil {
			return nil, err
		}
	}
	m = &Member{ready: make(chan struct{})}
	var hadData bool
	identify := func(dir *datadir.Dir) (datadir.Identity, error) {
		_, hadData = dir.Identity()
		return identify(ctx, dir, c)
	}
	if m.process, err = openProcess(c, identify, m.greet); err != nil {
		return nil, err
	}
	m.transport.Announce(c.PeerURLs)
	core, err := m.openCore(c)
	if err != nil {
		return nil, m.abandon(err)
	}
	m.access = access{core, m.stopping.Done()}
	m.kv, m.leases, m.cluster = KV{m.access, m.meters}, Leases{m.access}, Cluster{m.access, c.QuotaBytes}
	m.membership, m.hashes = Membership{m.access, c.StrictReconfig}, Hashes{m.access}
	m.auth = Auth{m.access, auth.NewPasswords(c.Auth, c.Logger)}
	m.regions = Regions{m.access, m.identity.Lineage}
	scratch, err := newScratchSpace(c, m.dir)
	if err == nil {
		m.space, err = newSpace(m.process, m.access, scratch, c)
	}
	if err != nil {
		return nil, m.abandon(err)
	}
	m.backups = newBackups(m.access, scratch)
	m.transport.Serve(channel.Admin, m.regions.serve)
	m.transport.Serve(channel.AwaitRequests, m.access.serveOutlast)
	m.transport.Serve(channel.Hash, m.hashes.serve)
	core.publish(&pb.Member{Name: c.Name, ClientURLs: c.ClientURLs}, func() { go m.becomeReady(c) })
	m.startPings()
	m.run()
	m.chores.Go(m.checkPeerURLs)
	if !hadData && !m.identity.Joined {
		m.chores.Go(m.watchClusterID)
	}
	c.Logger.Info("started a member", "name", c.Name, "local-member-id", m.identity.Node,
		"cluster-id", raftimpl.NodeID(m.identity.Cluster), "data-dir", c.DataDir)
	return m, nil
}

func (m *Member) becomeReady(c Config) {
	if c.InitialCorruptCheck {
		if err := m.hashes.checkOwn(m.stopping); err != nil {
			m.fail(err)
			return
		}
	}
	close(m.ready)
}

func (m *Member) openCore(c Config) (*core, error) {
	tokens, err := auth.NewTokens(c.Auth, c.Logger)
	if err != nil {
		return nil, err
	}
	dir, err := c.openDir(m.dir.Journal())
	if err != nil {
		return nil, err
	}
	config := journal.Config{Dir: dir, CheckpointEntries: c.SnapshotCount}
	var peers []multiregion.Address
	for _, member := range membersOf(m.identity.Peers) {
		if m.identity.Joined {
			peers = append(peers, member.Address())
		} else {
			config.Founders = append(config.Founders, member)
		}
	}
	return openCore(m.stopping, m.env, coreConfig{
		cluster: m.identity.Cluster, boot: m.boot, journal: config, peers: peers,
		quotaBytes: c.QuotaBytes, maxLearners: c.MaxLearners, placement: c.Placement, meet: m.meet, tokens: tokens,
		scrubInterval: c.CorruptCheckInterval,
	})
}

func (m *Member) greet(context.Context, []byte) ([]byte, error) {
	view := m.access.journal.View()
	return json.Marshal(greeting{m.identity.Cluster, view.Applied.Index, view.Members, m.identity.Lineage, m.identity.Node})
}

// Ready is closed once the member has joined a quorum and caught up with it.
func (m *Member) Ready() <-chan struct{} { return m.ready }

// KV returns the member's KV service.
func (m *Member) KV() *KV { return &m.kv }

// Leases returns the member's Lease service.
func (m *Member) Leases() *Leases { return &m.leases }

// Cluster returns what the member knows of the cluster.
func (m *Member) Cluster() *Cluster { return &m.cluster }

// Membership returns what changes the cluster's members.
func (m *Member) Membership() *Membership { return &m.membership }

// Hashes returns what compares the members' keys.
func (m *Member) Hashes() *Hashes { return &m.hashes }

// Auth returns the member's Auth service.
func (m *Member) Auth() *Auth { return &m.auth }

// Regions returns the operator's view of the regions and stores.
func (m *Member) Regions() *Regions { return &m.regions }

// Backups returns what takes snapshots.
func (m *Member) Backups() *Backups { return &m.backups }

// Space returns what looks after the member's disk.
func (m *Member) Space() *Space { return m.space }

// Watches returns the member's Watch service.
func (m *Member) Watches() *watch.Hub { return m.access.watches }

// HandOver gives this member's leaderships to others, so that stopping it
// costs no election timeout. It returns once that is done, or cannot be.
func (m *Member) HandOver(ctx context.Context) { m.handOver(ctx, m.access.handOver) }
