package plan

import (
	"cmp"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// planRepairs moves the regions that have too many replicas or too few, or have
// one on a node that is leaving or has been dead for Policy.RebuildDelay.
func planRepairs(d *draft) {
	for _, s := range d.regions {
		if !d.isFree(s) || isPlainlyInPlace(d, s.Descriptor) {
			continue
		}
		if wanted := wantedLayout(d, s.Descriptor); !s.HasLayout(wanted) && d.takeAllowance(KindOfMove(s.Descriptor, wanted)) {
			d.addMove(s, wanted)
		}
	}
}

// findCandidates returns the nodes that regions may be on, live or not. With a
// replica on every member, the journal's learners get learners, and stores get nothing.
func findCandidates(c *Cluster, policy Policy) (candidates multiregion.Layout) {
	onEveryMember := policy.Replicas == 0
	for _, n := range c.Nodes() {
		switch {
		case n.Stage != ledger.StoreStarted || (n.IsStore && onEveryMember):
		case !n.Learner:
			candidates.Voters = append(candidates.Voters, n.ID)
		case onEveryMember:
			candidates.Learners = append(candidates.Learners, n.ID)
		}
	}
	return candidates
}

// wantedVoterCount is how many voters each region should have.
func wantedVoterCount(d *draft) int {
	candidates := len(d.candidates.Voters)
	return min(cmp.Or(d.Policy.Replicas, candidates), candidates)
}

// isPlainlyInPlace is a cheap test that spares the usual region the work of wantedLayout.
func isPlainlyInPlace(d *draft, region *multiregion.Descriptor) bool {
	if d.Policy.Replicas == 0 {
		return region.HasLayout(d.candidates)
	}
	return len(region.Members.Learners) == 0 && len(region.Members.Voters) == d.Policy.Replicas &&
		!slices.ContainsFunc(region.Members.Voters, func(id raftimpl.ReplicaID) bool {
			n := d.Cluster.Node(id.Node)
			return n == nil || !n.takesVoters()
		})
}

// wantedLayout returns where a region should be, with as few changes as possible.
func wantedLayout(d *draft, region *multiregion.Descriptor) multiregion.Layout {
	wanted := multiregion.Layout{Voters: wantedVoters(d, region)}
	for _, id := range d.candidates.Learners {
		if region.IsOn(id) || d.Cluster.Node(id).TakesReplicas() {
			wanted.Learners = append(wanted.Learners, id)
		}
	}
	// A member that is down just after its promotion cannot get its vote yet. It keeps the learner that it has.
	for _, id := range d.candidates.Voters {
		if d.Policy.Replicas == 0 && region.IsOn(id) && !wanted.Has(id) {
			wanted.Learners = append(wanted.Learners, id)
		}
	}
	return wanted
}

// wantedVoters ranks the nodes, and takes as many as the region needs: first its
// present voters, then nodes that could get one, then its voters on dead nodes, and
// last those on nodes that are leaving. So a voter is given up only for one that takes its place.
func wantedVoters(d *draft, region *multiregion.Descriptor) []raftimpl.NodeID {
	var kept, available, dead []*Node
	present := region.Voters()
	for _, id := range d.candidates.Voters {
		switch n, votes := d.Cluster.Node(id), slices.Contains(present, id); {
		case votes && !n.Live && d.Now.Sub(n.LastLive) > d.Policy.RebuildDelay:
			dead = append(dead, n)
		case votes:
			kept = append(kept, n)
		case n.takesVoters():
			available = append(available, n)
		}
	}
	count := wantedVoterCount(d)
	if len(kept) != count {
		slices.SortStableFunc(kept, func(a, b *Node) int { return cmp.Or(trueFirst(a.Live, b.Live), d.compareLoads(a, b)) })
		// A learner that an interrupted move left behind comes first, because it may have its snapshot already.
		slices.SortStableFunc(available, func(a, b *Node) int {
			return cmp.Or(trueFirst(region.IsOn(a.ID), region.IsOn(b.ID)), d.compareLoads(a, b))
		})
	}
	var ranked []raftimpl.NodeID
	for _, n := range slices.Concat(kept, available, dead) {
		ranked = append(ranked, n.ID)
	}
	for _, id := range present {
		if !slices.Contains(ranked, id) {
			ranked = append(ranked, id)
		}
	}
	return ranked[:min(count, len(ranked))]
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}
