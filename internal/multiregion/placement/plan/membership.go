package plan

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// planMembership completes the joins and removals of nodes that the regions have
// caught up with. The moves that lead there are repairs.
func planMembership(d *draft) {
	if !d.tiled {
		return
	}
	for _, m := range d.Members {
		switch {
		case m.Stage == multiregion.Joining && hasJoined(d, m):
			d.add(MemberJoined{m})
		case m.Stage == multiregion.Leaving && isDrained(d, m.ID) && (m.Learner || allHaveTheirVoters(d)):
			d.add(MemberDrained{m.ID})
		}
	}
	for _, s := range d.Ledger.Stores() {
		if s.Stage == ledger.StoreDraining && isDrained(d, s.ID) {
			d.add(RemoveStore{s.ID})
		}
	}
}

// hasJoined reports whether no region still needs a replica on the member. It
// goes by the directory, which shows only what the regions have committed.
func hasJoined(d *draft, m multiregion.Member) bool {
	onEveryMember := d.Policy.Replicas == 0
	return !slices.ContainsFunc(d.regions, func(s RegionStatus) bool {
		if m.Learner {
			replica, _ := s.ReplicaOn(m.ID)
			return onEveryMember && d.Cluster.report(s.ID, replica) == nil
		}
		return !slices.Contains(s.Voters(), m.ID) && (onEveryMember || len(s.Members.Voters) < d.Policy.Replicas)
	})
}

// isDrained reports whether no region is on a node or on its way there. Every
// region must have a leader at the directory's epoch, or the directory might be out of date.
func isDrained(d *draft, node raftimpl.NodeID) bool {
	return !d.destinations[node] && !slices.ContainsFunc(d.regions, func(s RegionStatus) bool { return s.Leader == 0 || s.IsOn(node) })
}

func allHaveTheirVoters(d *draft) bool {
	wanted := wantedVoterCount(d)
	return !slices.ContainsFunc(d.regions, func(s RegionStatus) bool { return len(s.Members.Voters) < wanted })
}
