package plan

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// JournalVoters returns the members that vote in the journal.
func JournalVoters(c *Cluster) (voters []raftimpl.NodeID) {
	for _, n := range c.Nodes() {
		if n.votesInJournal() {
			voters = append(voters, n.ID)
		}
	}
	return voters
}

// RegionVoterSets returns each different set of nodes on which some region has
// its voters. There are usually far fewer than there are regions.
func RegionVoterSets(l *ledger.Ledger) (sets [][]raftimpl.NodeID) {
	for _, region := range l.Directory(mvcc.Span{}) {
		voters := region.Voters()
		slices.Sort(voters)
		if i, found := slices.BinarySearchFunc(sets, voters, slices.Compare); !found {
			sets = slices.Insert(sets, i, voters)
		}
	}
	return sets
}

// NeededForQuorum returns, sorted, the live nodes that lack room and without which
// one of the groups has no quorum. A group that has too few live voters anyway needs none.
func NeededForQuorum(groups [][]raftimpl.NodeID, isAlive, lacksRoom func(raftimpl.NodeID) bool) (needed []raftimpl.NodeID) {
	var lacking []raftimpl.NodeID
	for _, voters := range groups {
		alive := 0
		lacking = lacking[:0]
		for _, id := range voters {
			if !isAlive(id) {
				continue
			}
			alive++
			if lacksRoom(id) {
				lacking = append(lacking, id)
			}
		}
		if quorum := len(voters)/2 + 1; alive >= quorum && alive-len(lacking) < quorum {
			needed = append(needed, lacking...)
		}
	}
	slices.Sort(needed)
	return slices.Compact(needed)
}

// shares adds up the regions of each node that lacks room. A region's size is
// trusted only if it has a leader, because another replica may be as far behind as that node.
func shares(c *Cluster, regions []RegionStatus, tiled bool) map[raftimpl.NodeID]multiregion.Share {
	all := map[raftimpl.NodeID]multiregion.Share{}
	for _, n := range c.Nodes() {
		if n.Space == raftimpl.SpaceAmple || !tiled {
			continue
		}
		share := multiregion.Share{Known: true}
		for _, s := range regions {
			if s.IsOn(n.ID) {
				share.Known = share.Known && s.Leader != 0
				share.Bytes += s.Bytes
				share.Keys += s.Keys
			}
		}
		all[n.ID] = share
	}
	return all
}
