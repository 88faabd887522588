package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion/offline"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// regionBytes is the size of a restored region, which is what a split leaves by default. It is
// not a setting, because all founders must make the same regions. The placement driver later
// splits or merges them to suit the cluster's settings.
const regionBytes = 32 << 20

// Target is the data directory that a restore makes.
type Target struct {
	DataDir, WALDir string
	// Identity names the member and the founders of the new cluster. The restored cluster's ID
	// is derived from the ID given here and from the Source.
	Identity datadir.Identity
	// FromEtcd says that DataDir holds etcd's files, which are kept in a folder of their own.
	FromEtcd bool
	Logger   *slog.Logger
}

// Restore makes a member's data directory from a source, and returns the member's identity.
//
// Each founder is restored separately, and founders never compare their states. So the cluster
// ID is a hash of what was restored, and only founders with the same content can form a
// cluster. After a failure the directory is as it was. After a crash it cannot be started, but
// it can be restored again.
func Restore(ctx context.Context, source Source, t Target) (datadir.Identity, error) {
	id := t.Identity
	dir, err := datadir.Stage(t.DataDir, t.WALDir, t.FromEtcd)
	if err != nil {
		return id, err
	}
	id.Cluster, err = fillDirectory(ctx, source, dir, t)
	if err == nil {
		err = dir.Commit(id)
	}
	if err != nil {
		return id, errors.Join(err, dir.Abandon())
	}
	return id, nil
}

// fillDirectory opens the store and the journal's folder in dir, and restores into them.
func fillDirectory(ctx context.Context, source Source, dir *datadir.Staging, t Target) (cluster uint64, err error) {
	badger, err := engine.OpenBadger(dir.Store(), cmp.Or(t.Logger, slog.New(slog.DiscardHandler)))
	if err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, badger.Close()) }()
	store, err := mvcc.OpenStore(badger)
	if err != nil {
		return 0, err
	}
	checkpoints, err := disk.OpenDir(dir.Journal())
	if err != nil {
		return 0, err
	}
	return writeFounder(ctx, source, t.Identity, store, checkpoints)
}

// writeFounder writes a founder's keys, its regions' states and its journal's first
// checkpoint, and returns the cluster ID.
func writeFounder(ctx context.Context, source Source, id datadir.Identity, store *mvcc.Store, checkpoints disk.Dir) (cluster uint64, err error) {
	c := source.Contents()
	if c.Revision > MaxRevision {
		return 0, fmt.Errorf("revision %d is above the highest that can be restored, %d", c.Revision, MaxRevision)
	}
	var founders []journal.Member
	var nodes []raftimpl.NodeID
	for _, p := range id.Peers {
		founders = append(founders, journal.Member{ID: p.ID, Name: p.Name, PeerURLs: p.URLs})
		nodes = append(nodes, p.ID)
	}
	slices.Sort(nodes)
	seed, err := journal.NewBootstrap(store, founders, c.Compacted, c.effects(), auth.Load(c.Auth))
	if err != nil {
		return 0, err
	}
	sum, err := newDigest(id.Cluster, c)
	if err != nil {
		return 0, err
	}

	l := newLoader(store, func(change mvcc.Change) error {
		return cmp.Or(sum.add(change), seed.Add(change))
	})
	if err := source.Versions(ctx, l.add); err != nil {
		return 0, err
	}
	if err := l.finish(); err != nil {
		return 0, err
	}
	watermark := seed.Watermark()
	if watermark.Through != c.Revision {
		return 0, fmt.Errorf("the history ends at revision %d, not %d", watermark.Through, c.Revision)
	}
	ledger, err := offline.Seed(store, nodes, watermark, regionBytes)
	if err == nil {
		err = seed.Save(checkpoints, ledger)
	}
	return sum.cluster(), cmp.Or(err, ctx.Err())
}

// effects returns the leases and alarms as the journal's effects that would have made them.
func (c Contents) effects() (all []journal.Effect) {
	for _, l := range c.Leases {
		all = append(all, journal.Renew{Lease: l.ID, TTL: l.TTL})
	}
	for _, a := range c.Alarms {
		all = append(all, journal.SetAlarm{Alarm: a, Raised: true})
	}
	return all
}
