package multiregion

import (
	"cmp"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/raftimpl"
)

const (
	// tolerance is the fraction of a node's load by which another may fall short of it.
	tolerance = 20
	// Leaders move in rounds, with time between for the reports to show the result.
	leaderRound       = time.Second
	transfersPerRound = 256
)

// countLoads counts the moves under way as done, so that they are not planned twice.
func (d *Driver) countLoads(regions []standing) {
	for _, n := range d.census.nodes {
		n.bytes, n.replicas, n.leaders = 0, 0, 0
	}
	for _, s := range regions {
		nodes := s.voters()
		if op := d.engaged[s.ID]; op != nil && op.wanted != nil {
			nodes = op.wanted
		}
		d.addLoad(nodes, s, 1)
		if s.leader != 0 {
			d.census.byID[s.leader].leaders++
		}
	}
}

func (d *Driver) addLoad(nodes []raftimpl.NodeID, s standing, times int) {
	for _, id := range nodes {
		if n := d.census.byID[id]; n != nil {
			n.bytes += int64(times) * s.bytes
			n.replicas += times
		}
	}
}

func (p *planner) startMove(s standing, wanted []raftimpl.NodeID) {
	p.addLoad(s.voters(), s, -1)
	p.addLoad(wanted, s, 1)
	p.move(s.Descriptor, wanted, nil)
}

func byLoad(a, b *nodeRecord) int {
	return cmp.Or(cmp.Compare(a.bytes, b.bytes), cmp.Compare(a.replicas, b.replicas))
}

// nodesFor returns the nodes that a region should be on, with as few changes as may be.
func (p *planner) nodesFor(d *Descriptor) []raftimpl.NodeID {
	var kept, spare, dead []*nodeRecord
	eligible := 0
	for _, n := range p.census.nodes {
		if n.stage != storeStarted || (n.isStore && p.placement.Replicas == 0) {
			continue
		}
		eligible++
		switch votes := slices.ContainsFunc(d.Members.Voters, func(id raftimpl.ReplicaID) bool { return id.Node == n.ID }); {
		case votes && p.now.Sub(n.lastLive) > p.placement.RebuildDelay && !n.live:
			dead = append(dead, n)
		case votes:
			kept = append(kept, n)
		case n.takesReplicas():
			spare = append(spare, n)
		}
	}
	want := min(cmp.Or(p.placement.Replicas, eligible), eligible)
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
	for _, id := range d.Members.Voters {
		if !slices.Contains(nodes, id.Node) {
			nodes = append(nodes, id.Node)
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

func (p *planner) repair() {
	for _, s := range p.regions {
		if !p.free(s) || p.isPlaced(s.Descriptor) {
			continue
		}
		if wanted := p.nodesFor(s.Descriptor); !s.isExactlyOn(wanted) && p.take(StateMoving) {
			p.startMove(s, wanted)
		}
	}
}

// isPlaced is a quick yes for the usual region, which needs no repair.
func (p *planner) isPlaced(d *Descriptor) bool {
	want := p.placement.Replicas
	if want == 0 {
		want = len(p.census.nodes) - len(p.ledger().stores)
	}
	return len(d.Members.Learners) == 0 && len(d.Members.Voters) == want &&
		!slices.ContainsFunc(d.Members.Voters, func(id raftimpl.ReplicaID) bool {
			n := p.census.byID[id.Node]
			return n == nil || !n.takesReplicas() || (n.isStore && p.placement.Replicas == 0)
		})
}

func (p *planner) balanceBytes() {
	nodes := slices.DeleteFunc(slices.Clone(p.census.nodes), func(n *nodeRecord) bool { return !n.takesReplicas() })
	for p.placement.Replicas > 0 && p.room[StateMoving] > 0 {
		slices.SortStableFunc(nodes, byLoad)
		if !p.moveOne(nodes) {
			return
		}
		p.room[StateMoving]--
	}
}

// moveOne moves a replica between the two nodes, furthest apart in load, that it would bring closer.
func (p *planner) moveOne(ascending []*nodeRecord) bool {
	for _, from := range slices.Backward(ascending) {
		for _, to := range ascending {
			gap := from.bytes - to.bytes
			if gap <= from.bytes/tolerance {
				break
			}
			var best *standing
			for i, s := range p.regions {
				// With a margin, so that a region whose size wavers is not sent back.
				fits := s.bytes > 0 && 4*s.bytes <= 3*gap && (best == nil || s.bytes > best.bytes)
				if fits && s.steady && s.isOn(from.ID) && !s.isOn(to.ID) && p.free(s) && p.pinned[s.ID].IsZero() {
					best = &p.regions[i]
				}
			}
			if best != nil {
				p.startMove(*best, replaced(best.voters(), from.ID, to.ID))
				return true
			}
		}
	}
	return false
}

func replaced(nodes []raftimpl.NodeID, from, to raftimpl.NodeID) []raftimpl.NodeID {
	return append(slices.DeleteFunc(nodes, func(n raftimpl.NodeID) bool { return n == from }), to)
}

func (p *planner) balanceLeaders() {
	if p.now.Sub(p.leadersBalanced) < leaderRound {
		return
	}
	p.leadersBalanced = p.now
	transfers := 0
	for _, s := range p.regions {
		if !p.free(s) || !s.steady || transfers == transfersPerRound {
			continue
		}
		from := p.census.byID[s.leader]
		to := from
		for _, voter := range s.Members.Voters {
			if n := p.census.byID[voter.Node]; n.takesReplicas() && n.leaders < to.leaders {
				to = n
			}
		}
		if from.leaders-to.leaders > 1+from.leaders/tolerance {
			replica, _ := s.replicaOn(from.ID)
			from.order(order{kind: orderTransfer, region: s.ID, serial: replica.Serial, to: to.ID})
			from.leaders--
			to.leaders++
			transfers++
		}
	}
}
