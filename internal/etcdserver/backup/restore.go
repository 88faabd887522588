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
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// regionBytes is what a split leaves by default. It is no setting, because all
// founders must agree on it; the placement driver takes it from there.
const regionBytes = 32 << 20

// Target is the data directory that a restore makes.
type Target struct {
	DataDir, WALDir string
	// Identity names the member and the founders of the new cluster. The
	// cluster's ID is derived from this one and the cut.
	Identity datadir.Identity
	// FromEtcd says that DataDir holds etcd's files, which are kept in a folder of their own.
	FromEtcd bool
	Logger   *slog.Logger
}

// Restore makes a member's data directory from a cut, and returns whose it is.
// Founders start alike and never compare their states, so only those that were
// given the same cut get the same cluster ID. After a failure the directory is
// as it was; after a crash it can only be restored again.
func Restore(ctx context.Context, cut Source, t Target) (datadir.Identity, error) {
	id := t.Identity
	dir, err := datadir.Stage(t.DataDir, t.WALDir, t.FromEtcd)
	if err != nil {
		return id, err
	}
	if id.Cluster, err = fill(ctx, cut, dir, t); err == nil {
		err = dir.Commit(id)
	}
	if err != nil {
		return id, errors.Join(err, dir.Abandon())
	}
	return id, nil
}

func fill(ctx context.Context, cut Source, dir *datadir.Staging, t Target) (cluster uint64, err error) {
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
	return plant(ctx, cut, t.Identity, store, checkpoints)
}

// plant writes the regions and the journal of a founder.
func plant(ctx context.Context, cut Source, id datadir.Identity, store *mvcc.Store, checkpoints disk.Dir) (cluster uint64, err error) {
	c := cut.Contents()
	if c.Revision > MaxRevision {
		return 0, fmt.Errorf("revision %d is above the highest that can be restored, %d", c.Revision, MaxRevision)
	}
	var founders []journal.Member
	var nodes []raftimpl.NodeID
	for _, p := range id.Peers {
		founders, nodes = append(founders, journal.Member{ID: p.ID, Name: p.Name, PeerURLs: p.URLs}), append(nodes, p.ID)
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
		sum.add(change)
		return seed.Add(change)
	})
	if err := cut.Versions(ctx, l.add); err != nil {
		return 0, err
	}
	if err := l.finish(); err != nil {
		return 0, err
	}
	mark := seed.Watermark()
	if mark.Through != c.Revision {
		return 0, fmt.Errorf("the history ends at revision %d, not %d", mark.Through, c.Revision)
	}
	ledger, err := multiregion.Seed(store, nodes, mark, regionBytes)
	if err == nil {
		err = seed.Save(checkpoints, ledger)
	}
	return sum.cluster(), cmp.Or(err, ctx.Err())
}

func (c Contents) effects() (all []journal.Effect) {
	for _, l := range c.Leases {
		all = append(all, journal.Renew{Lease: l.ID, TTL: l.TTL})
	}
	for _, a := range c.Alarms {
		all = append(all, journal.SetAlarm{Alarm: a, Raised: true})
	}
	return all
}
