package node

import (
	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/regionnode"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// JournalConfig is where a member's journal is kept, and how it begins.
type JournalConfig struct {
	Dir disk.Dir
	// Founders is empty for a member that joins later, and starts from a snapshot.
	Founders []journal.Member
	// CheckpointEntries is how many entries call for a checkpoint.
	CheckpointEntries int
}

// OpenState opens a member's replicated state: its regions' replicas and its
// journal. The journal's Start must follow before the loop runs. polled is told of
// the cluster's nodes whenever the placement driver names different ones.
func OpenState(p *Platform, c JournalConfig, polled func([]multiregion.Address)) (*regionnode.Node, *journal.Journal, error) {
	var founders []raftimpl.NodeID
	for _, m := range c.Founders {
		founders = append(founders, m.ID)
	}
	regions, err := p.openRegions(founders, polled)
	if err != nil {
		return nil, nil, err
	}
	j, err := journal.Open(journal.Config{
		Loop: p.Loop, Host: p.Host, Store: p.Store, FlushTracker: p.FlushTracker, Logger: p.Logger, Trace: p.Trace, Fail: p.Fail,
		Dir: c.Dir, Founders: c.Founders, CheckpointEntries: c.CheckpointEntries, Trimmer: ledger.NewTrimmer(regions.Replicas),
	})
	if err != nil {
		return nil, nil, err
	}
	// A crash may have left data in the store that belongs neither to a replica nor to the journal's change index.
	return regions, j, regions.Replicas.EraseOrphans(j.View().Index.Generation())
}
