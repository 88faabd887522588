package multiregion

import (
	"cmp"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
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
		if op := d.engaged[s.ID]; op != nil && op.wanted.voters != nil {
			nodes = op.wanted.voters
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

func (p *planner) startMove(s standing, wanted seats) {
	p.addLoad(s.voters(), s, -1)
	p.addLoad(wanted.voters, s, 1)
	p.move(s.Descriptor, wanted, nil)
}

func byLoad(a, b *nodeRecord) int {
	return cmp.Or(cmp.Compare(a.bytes, b.bytes), cmp.Compare(a.replicas, b.replicas))
}

func (p *planner) balanceBytes() {
	nodes := slices.DeleteFunc(slices.Clone(p.census.nodes), func(n *nodeRecord) bool { return !n.takesVoters() })
	for p.placement.Replicas > 0 && p.room[stateMoving] > 0 {
		slices.SortStableFunc(nodes, byLoad)
		if !p.moveOne(nodes) {
			return
		}
		p.room[stateMoving]--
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
				p.startMove(*best, best.seats().replaced(from.ID, to.ID))
				return true
			}
		}
	}
	return false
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
			if n := p.census.byID[voter.Node]; n.takesVoters() && n.leaders < to.leaders {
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
