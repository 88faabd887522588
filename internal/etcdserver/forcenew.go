package etcdserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
)

const (
	// quorumWait is how long a member whose flag was left on looks for the others.
	quorumWait      = 10 * time.Second
	quorumPause     = 200 * time.Millisecond
	maxMissingSpans = 20
)

// forceNewCluster makes the data directory that of a cluster of one. As in etcd
// the member and the cluster keep their IDs. The cluster gets a new lineage,
// which shuts out the old nodes, even those that this one never heard of.
func forceNewCluster(ctx context.Context, c Config) (err error) {
	dir, err := datadir.Open(c.DataDir)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, dir.Close()) }()
	if id, found := dir.Identity(); !found || id.Store {
		return nil
	}
	if err := prepareDirectory(dir, c); err != nil {
		return err
	}
	if err := dir.Settle(c.Logger); err != nil {
		return err
	}
	rebuild, err := dir.Rebuild()
	if err != nil {
		return fmt.Errorf("--force-new-cluster cannot write to the data directory: %w", err)
	}
	id, err := secede(ctx, dir, rebuild, c)
	if err != nil {
		return errors.Join(fmt.Errorf("--force-new-cluster has changed nothing: %w", err), rebuild.Abandon())
	}
	if id == nil {
		return rebuild.Abandon()
	}
	return rebuild.Commit(*id)
}

// secede fills the rebuild and returns its identity, or nil if there is no need for one.
func secede(ctx context.Context, dir *datadir.Dir, rebuild *datadir.Rebuild, c Config) (_ *datadir.Identity, err error) {
	s, err := openSurvivor(dir, rebuild.Scratch(), c)
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, s.close()) }()
	committed, view, err := s.replayJournal(ctx)
	if err != nil {
		return nil, err
	}
	id, _ := dir.Identity()
	self, listed := view.Member(id.Node)
	switch {
	case !listed:
		return nil, errors.New("this member has been removed, or had not finished joining; force another member, or restore a snapshot")
	case isAlone(committed) && isAlone(view):
		return nil, nil
	case dir.Forced() && findsQuorum(ctx, id, committed, c):
		c.Logger.Warn("ignored --force-new-cluster, which was left on, since the cluster has a quorum; to force it anyway, start once without the flag")
		return nil, nil
	}

	if err := s.replayRegions(ctx); err != nil {
		return nil, err
	}
	view = s.journal.View()
	keys := s.regions.Salvage(view.Ledger, committed.Revision, view.SafePoint)
	if len(keys.Missing) > 0 {
		return nil, fmt.Errorf("this member cannot supply, at revision %d, the keys %s; force a member that holds every region, or restore a snapshot",
			view.Revision, describeSpans(keys.Missing))
	}
	self.Learner, self.Stage = false, multiregion.Settled
	if err := s.rebuild(ctx, rebuild, keys, self, c); err != nil {
		return nil, err
	}
	c.Logger.Warn("forcing a new cluster of this member alone; start it without --force-new-cluster from now on",
		"revision", view.Revision, "removed-members", len(view.Members)-1, "removed-stores", view.Ledger.StoreCount())
	id.Lineage, id.Joined, id.Peers = rand.Uint64(), false, []datadir.Peer{{ID: self.ID, Name: self.Name, URLs: self.PeerURLs}}
	return &id, nil
}

func isAlone(v *journal.View) bool { return len(v.Members) == 1 && v.Ledger.StoreCount() == 0 }

// findsQuorum reports whether most voters, with this member if it is one, are running.
func findsQuorum(ctx context.Context, id datadir.Identity, v *journal.View, c Config) bool {
	ctx, cancel := context.WithTimeout(ctx, quorumWait)
	defer cancel()
	voters := slices.DeleteFunc(slices.Clone(v.Members), func(m journal.Member) bool { return m.Learner })
	for absent := slices.Clone(voters); ctx.Err() == nil; time.Sleep(quorumPause) {
		absent = slices.DeleteFunc(absent, func(m journal.Member) bool {
			return m.ID == id.Node || slices.ContainsFunc(askPeers(ctx, c.PeerDial, m.PeerURLs, greetingWaitNew), func(g greeting) bool {
				return g.Cluster == id.Cluster && g.Lineage == id.Lineage
			})
		})
		if 2*len(absent) < len(voters) {
			return true
		}
	}
	return false
}

func describeSpans(spans []mvcc.Span) string {
	var names []string
	for _, span := range spans[:min(len(spans), maxMissingSpans)] {
		end := fmt.Sprintf("%.200q", span.End)
		if len(span.End) == 0 {
			end = "the end"
		}
		names = append(names, fmt.Sprintf("[%.200q, %s)", span.Start, end))
	}
	if more := len(spans) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more spans", more))
	}
	return strings.Join(names, ", ")
}

// rebuild writes a new store, a checkpoint and an empty WAL.
func (s *survivor) rebuild(ctx context.Context, to *datadir.Rebuild, keys *multiregion.Salvage, self journal.Member, c Config) (err error) {
	badger, err := engine.OpenBadger(to.Store(), c.Logger)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, badger.Close()) }()
	store, err := mvcc.OpenStore(badger)
	if err != nil {
		return err
	}
	if err := keys.CopyTo(ctx, store); err != nil {
		return err
	}
	seed, err := journal.ForceNewCluster(s.journal, store, self, keys.SafePoint)
	if err != nil {
		return err
	}
	// A split leaves regions of this size.
	ledger, err := multiregion.Seed(store, []raftimpl.NodeID{self.ID}, seed.Watermark(), max(c.Placement.SplitBytes/2, 1))
	if err != nil {
		return err
	}
	checkpoints, err := disk.OpenDir(to.Journal())
	if err != nil {
		return err
	}
	if err := seed.Save(checkpoints, ledger); err != nil {
		return err
	}
	logs, err := disk.OpenDir(to.WAL())
	if err != nil {
		return err
	}
	empty, _, err := wal.Open(logs, wal.Options{})
	if err != nil {
		return err
	}
	return empty.Close()
}
