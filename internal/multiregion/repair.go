package multiregion

import (
	"cmp"
	"slices"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// findCandidates returns the nodes that regions may be on, live or not.
func (p *planner) findCandidates() (c seats) {
	everywhere := p.placement.Replicas == 0
	for _, n := range p.census.nodes {
		switch {
		case n.stage != storeStarted || (n.isStore && everywhere):
		case !n.learner:
			c.voters = append(c.voters, n.ID)
		case everywhere:
			c.learners = append(c.learners, n.ID)
		}
	}
	return c
}

func (p *planner) repair() {
	for _, s := range p.regions {
		if !p.free(s) || p.isPlaced(s.Descriptor) {
			continue
		}
		if wanted := p.seatsFor(s.Descriptor); !s.isExactlyOn(wanted) && p.take(kindOfMove(s.Descriptor, wanted)) {
			p.startMove(s, wanted)
		}
	}
}

// isPlaced is a quick yes for the usual region, which needs no repair.
func (p *planner) isPlaced(d *Descriptor) bool {
	if p.placement.Replicas == 0 {
		return d.isExactlyOn(p.candidates)
	}
	return len(d.Members.Learners) == 0 && len(d.Members.Voters) == p.placement.Replicas &&
		!slices.ContainsFunc(d.Members.Voters, func(id raftimpl.ReplicaID) bool {
			n := p.census.byID[id.Node]
			return n == nil || !n.takesVoters()
		})
}

// seatsFor returns where a region should be, with as few changes as may be.
func (p *planner) seatsFor(d *Descriptor) seats {
	s := seats{voters: p.votersFor(d)}
	for _, id := range p.candidates.learners {
		if d.isOn(id) || p.census.byID[id].takesReplicas() {
			s.learners = append(s.learners, id)
		}
	}
	// A member that is down just after its promotion keeps what it has copied.
	for _, id := range p.candidates.voters {
		if p.placement.Replicas == 0 && d.isOn(id) && !s.has(id) {
			s.learners = append(s.learners, id)
		}
	}
	return s
}

func (p *planner) votersFor(d *Descriptor) []raftimpl.NodeID {
	var kept, spare, dead []*nodeRecord
	present := d.voters()
	for _, id := range p.candidates.voters {
		switch n, votes := p.census.byID[id], slices.Contains(present, id); {
		case votes && p.now.Sub(n.lastLive) > p.placement.RebuildDelay && !n.live:
			dead = append(dead, n)
		case votes:
			kept = append(kept, n)
		case n.takesVoters():
			spare = append(spare, n)
		}
	}
	want := min(cmp.Or(p.placement.Replicas, len(p.candidates.voters)), len(p.candidates.voters))
	if len(kept) != want {
		slices.SortStableFunc(kept, func(a, b *nodeRecord) int { return cmp.Or(trueFirst(a.live, b.live), byLoad(a, b)) })
		// A learner that an interrupted move left behind has its snapshot already.
		slices.SortStableFunc(spare, func(a, b *nodeRecord) int { return cmp.Or(trueFirst(d.isOn(a.ID), d.isOn(b.ID)), byLoad(a, b)) })
	}
	// A replica is given up only for one that takes its place.
	var nodes []raftimpl.NodeID
	for _, n := range slices.Concat(kept, spare, dead) {
		nodes = append(nodes, n.ID)
	}
	for _, id := range present {
		if !slices.Contains(nodes, id) {
			nodes = append(nodes, id)
		}
	}
	return nodes[:min(want, len(nodes))]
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

// isDrained needs every region's leader to bear the directory out, and no move toward the node.
func (p *planner) isDrained(node raftimpl.NodeID) bool {
	return !slices.ContainsFunc(p.regions, func(s standing) bool { return s.leader == 0 || s.isOn(node) }) &&
		!slices.ContainsFunc(p.operations, func(op *operation) bool { return op.wanted.has(node) })
}
