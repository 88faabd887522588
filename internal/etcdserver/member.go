// Package etcdserver runs a member or a store in a real process. It opens the data
// directory, the peer transport and Badger, has package node put the parts together
// on them, and owns the goroutines that run beside the loop. It knows nothing of
// gRPC servers, flags or etcd's error texts.
package etcdserver

import (
	"cmp"
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/node"
	"github.com/hmetcd/hmetcd/internal/etcdserver/nodedisk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/recovery"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/snapshotter"
	"github.com/hmetcd/hmetcd/internal/etcdserver/space"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Member is a running member.
type Member struct {
	*process
	node.Services
	Snapshotter *snapshotter.Snapshotter
	Disk        *nodedisk.Maintenance

	parts *node.Member
	ready chan struct{}
}

// Start opens the data directory and joins the cluster. It does not wait for a quorum.
func Start(ctx context.Context, c Config) (m *Member, err error) {
	if c.ForceNewCluster {
		if err := recovery.ForceNewCluster(ctx, c.force()); err != nil {
			return nil, err
		}
	}
	m = &Member{ready: make(chan struct{})}
	var hadData bool
	identify := func(dir *datadir.Dir) (datadir.Identity, error) {
		_, hadData = dir.Identity()
		return bootstrap.Identify(ctx, dir, c.bootstrap())
	}
	greet := func(context.Context, []byte) ([]byte, error) {
		return bootstrap.Greet(m.identity, m.parts.Journal.View())
	}
	if m.process, err = openProcess(c, identify, greet); err != nil {
		return nil, err
	}
	m.transport.Announce(c.PeerURLs)
	if err = m.openParts(c); err == nil {
		err = m.startDiskCare(c)
	}
	if err != nil {
		return nil, m.abandon(err)
	}
	m.parts.Join(&pb.Member{Name: c.Name, ClientURLs: c.ClientURLs}, func() { go m.becomeReady(c) })
	m.network.StartPings(m.loop, m.otherMembers)
	m.run()
	m.background.Go(func() { m.urlCheck().CheckMember(m.stopping, c.PeerURLs, m.parts.Journal.View, m.ready) })
	if !hadData && !m.identity.Joined {
		m.background.Go(func() {
			if err := bootstrap.WatchClusterID(m.stopping, c.bootstrap(), c.ElectionTimeout/2, m.transport.HasMetAPeer); err != nil {
				m.fail(err)
			}
		})
	}
	c.Logger.Info("started a member", "name", c.Name, "local-member-id", m.identity.Node,
		"cluster-id", raftimpl.NodeID(m.identity.Cluster), "data-dir", c.DataDir)
	return m, nil
}

func (m *Member) openParts(c Config) error {
	tokens, err := auth.NewTokens(c.Auth, c.Logger)
	if err != nil {
		return err
	}
	dir, err := c.openDir(m.dir.Journal())
	if err != nil {
		return err
	}
	config := node.Config{
		Cluster: m.identity.Cluster, Lineage: m.identity.Lineage, Boot: m.boot,
		Journal:      node.JournalConfig{Dir: dir, CheckpointEntries: c.SnapshotCount},
		NodesChanged: m.setNodes,
		QuotaBytes:   c.QuotaBytes, MaxLearners: c.MaxLearners, StrictReconfig: c.StrictReconfig,
		Placement: c.Placement, ScrubInterval: c.CorruptCheckInterval,
		Tokens: tokens, Passwords: auth.NewPasswords(c.Auth, c.Logger),
		Scheduler: request.Goroutines(m.stopping.Done()), Reads: m.meters.Reads, Writes: m.meters.Writes,
	}
	for _, member := range bootstrap.MembersOf(m.identity.Peers) {
		if m.identity.Joined {
			config.Peers = append(config.Peers, member.Address())
		} else {
			config.Journal.Founders = append(config.Journal.Founders, member)
		}
	}
	if m.parts, err = node.OpenMember(m.stopping, m.platform, config); err != nil {
		return err
	}
	m.Services = m.parts.Services
	return nil
}

// startDiskCare sets up what needs a real disk: snapshots, the space manager and automatic compaction.
func (m *Member) startDiskCare(c Config) error {
	scratch, err := snapshotter.NewScratchSpace(cmp.Or(c.SnapshotScratchDir, c.DataDir), m.dir.Store(), m.dir.WAL(), c.scratchRoom())
	if err != nil {
		return err
	}
	m.Snapshotter = snapshotter.New(m.Path, snapshotter.Config{
		Scratch: scratch, Holds: m.Holds, Pause: m.parts.Regions.Pause, LocalKeysOf: m.LocalKeysOf, Logger: c.Logger,
	})
	disk := nodedisk.Member{
		Disk: m.disk(m.parts.Regions), Path: m.Path, Releaser: m.Releaser, Scratch: scratch,
		Checkpoint: m.parts.Journal.Checkpoint,
	}
	manager, err := m.startSpaceManager(disk, m.parts.Regions)
	if err != nil {
		return err
	}
	disk.ServeStores(m.transport)
	m.Disk = nodedisk.NewMaintenance(m.stopping, disk, manager, c.QuotaBytes)

	history := nodedisk.History{Path: m.Path}
	if keep := c.AutoCompaction; keep.Period > 0 {
		m.background.Go(func() { space.KeepPeriod(m.stopping, history, keep.Period, c.Logger) })
	} else if keep.Revisions > 0 {
		m.background.Go(func() { space.KeepRevisions(m.stopping, history, mvcc.Revision(keep.Revisions), c.Logger) })
	}
	return nil
}

func (m *Member) becomeReady(c Config) {
	if c.InitialCorruptCheck {
		if err := m.CorruptCheck.Run(m.stopping); err != nil {
			m.fail(err)
			return
		}
	}
	close(m.ready)
}

func (m *Member) otherMembers() (ids []raftimpl.NodeID) {
	for _, other := range m.parts.Journal.View().Members {
		if other.ID != m.identity.Node {
			ids = append(ids, other.ID)
		}
	}
	return ids
}

// Ready is closed once the member has joined a quorum and caught up with it.
func (m *Member) Ready() <-chan struct{} { return m.ready }

// HandOver gives this member's leaderships to others, so that stopping it
// costs no election timeout. It returns once that is done, or cannot be.
func (m *Member) HandOver(ctx context.Context) { m.handOver(ctx, m.parts.HandOver) }
