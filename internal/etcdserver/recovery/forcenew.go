// Package recovery rebuilds a node's data directory while the node is stopped. It
// carries out --force-new-cluster, and it empties a damaged store so that the other
// nodes can reseed it. It serves no client.
package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/node"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/offline"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

const (
	// quorumWait is how long a member whose flag was left on looks for the others, and quorumPause separates its attempts.
	quorumWait  = 10 * time.Second
	quorumPause = 200 * time.Millisecond
	// maxMissingSpans is how many spans a refusal names.
	maxMissingSpans = 20
)

// ForceConfig is the member's settings that ForceNewCluster uses.
type ForceConfig struct {
	DataDir, WALDir string
	Dial            peer.Dialer
	Raft            node.RaftConfig
	// CheckpointEntries is --snapshot-count, and SplitBytes is --region-split-bytes.
	CheckpointEntries int
	SplitBytes        int64
	Logger            *slog.Logger
}

// ForceNewCluster makes the data directory that of a cluster of one. As in etcd,
// the member and the cluster keep their IDs. The cluster gets a new lineage,
// which shuts out the old nodes, even those that this one never heard of.
func ForceNewCluster(ctx context.Context, c ForceConfig) (err error) {
	dir, err := datadir.Open(c.DataDir)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, dir.Close()) }()
	if id, found := dir.Identity(); !found || id.Store {
		return nil
	}
	dir.SetForced(true)
	if err := dir.PlaceWAL(c.WALDir); err != nil {
		return err
	}
	if err := dir.Settle(c.Logger); err != nil {
		return err
	}
	rebuild, err := dir.Rebuild()
	if err != nil {
		return fmt.Errorf("--force-new-cluster cannot write to the data directory: %w", err)
	}
	id, err := fillRebuild(ctx, dir, rebuild, c)
	if err != nil {
		return errors.Join(fmt.Errorf("--force-new-cluster has changed nothing: %w", err), rebuild.Abandon())
	}
	if id == nil {
		return rebuild.Abandon()
	}
	return rebuild.Commit(*id)
}

// fillRebuild writes the new cluster's files into the rebuild and returns their identity, or nil if there is no need to force.
func fillRebuild(ctx context.Context, dir *datadir.Dir, rebuild *datadir.Rebuild, c ForceConfig) (_ *datadir.Identity, err error) {
	m, err := openOfflineMember(dir, rebuild.Scratch(), c)
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, m.close()) }()
	committed, view, err := m.replayJournal(ctx)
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

	if err := m.replayRegions(ctx); err != nil {
		return nil, err
	}
	view = m.journal.View()
	keys := offline.NewSalvage(m.regions.Data, view.Ledger, committed.Revision, view.SafePoint)
	if len(keys.Missing) > 0 {
		return nil, fmt.Errorf("this member cannot supply, at revision %d, the keys %s; force a member that holds every region, or restore a snapshot",
			view.Revision, describeSpans(keys.Missing))
	}
	self.Learner, self.Stage = false, multiregion.Settled
	if err := m.rebuild(ctx, rebuild, keys, self, c); err != nil {
		return nil, err
	}
	c.Logger.Warn("forcing a new cluster of this member alone; start it without --force-new-cluster from now on",
		"revision", view.Revision, "removed-members", len(view.Members)-1, "removed-stores", view.Ledger.StoreCount())
	id.Lineage, id.Joined, id.Peers = rand.Uint64(), false, []datadir.Peer{{ID: self.ID, Name: self.Name, URLs: self.PeerURLs}}
	return &id, nil
}

func isAlone(v *journal.View) bool { return len(v.Members) == 1 && v.Ledger.StoreCount() == 0 }

// findsQuorum reports whether most voters, with this member if it is one, are running.
func findsQuorum(ctx context.Context, id datadir.Identity, v *journal.View, c ForceConfig) bool {
	ctx, cancel := context.WithTimeout(ctx, quorumWait)
	defer cancel()
	voters := slices.DeleteFunc(slices.Clone(v.Members), func(m journal.Member) bool { return m.Learner })
	for absent := slices.Clone(voters); ctx.Err() == nil; time.Sleep(quorumPause) {
		absent = slices.DeleteFunc(absent, func(m journal.Member) bool {
			return m.ID == id.Node || slices.ContainsFunc(bootstrap.Ask(ctx, c.Dial, m.PeerURLs, bootstrap.BriefWait), func(g bootstrap.Greeting) bool {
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
