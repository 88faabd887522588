package multiregion

import (
	"cmp"
	"slices"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// healPause is the election timeouts that an order to reseed, or the journal's handover, gets to show.
const healPause = 5

// heal sees that damaged nodes are reseeded, one at a time and only while the
// others have all that they hold. It raises CORRUPT for what nobody has whole.
func (p *planner) heal(tiled bool) {
	if !slices.ContainsFunc(p.census.nodes, func(n *nodeRecord) bool { return n.ailment != ailmentNone || n.reseeded || n.disputed }) {
		return
	}
	corrupt := map[raftimpl.NodeID]bool{}
	for _, s := range p.regions {
		p.summonForgotten(s)
		p.leadFromWholeCopy(s)
		for _, node := range p.lostOn(s) {
			corrupt[node] = true
		}
	}
	for _, n := range p.census.nodes {
		if corrupt[n.ID] || (n.live && n.disputed) {
			p.journal.Corrupt(n.ID)
		}
	}
	if tiled && p.now.After(p.healAfter) && p.reseedOne() {
		p.healAfter = p.now.Add(healPause * p.env.ElectionTimeout)
	}
}

// summonForgotten vouches for the replicas that a reseeded node should have.
func (p *planner) summonForgotten(s standing) {
	for _, id := range s.Replicas() {
		if n := p.census.byID[id.Node]; n != nil && n.live && n.reseeded && !n.awaited {
			if rp := n.reports[s.ID]; rp == nil || rp.Serial < id.Serial {
				n.order(order{kind: orderSummon, region: s.ID, serial: id.Serial})
			}
		}
	}
}

// isWhole reports whether a replica could supply a snapshot.
func (c *census) isWhole(region RegionID, id raftimpl.ReplicaID) bool {
	rp := c.report(region, id)
	return rp != nil && !rp.Damaged && c.byID[id.Node].isKnownWell()
}

// isKnownWell reports whether the node's word on its own copies can be taken.
func (n *nodeRecord) isKnownWell() bool {
	return n.live && (n.ailment == ailmentNone || n.ailment == ailmentAssessed)
}

func (n *nodeRecord) hasWholeJournal() bool { return n.isKnownWell() && n.hasJournal && !n.badIndex }

// leadFromWholeCopy moves the lead off a damaged node, since snapshots come from leaders.
func (p *planner) leadFromWholeCopy(s standing) {
	from := p.census.byID[s.leader]
	if from == nil || from.ailment == ailmentNone || from.awaited {
		return
	}
	leader, _ := s.replicaOn(s.leader)
	_, whole := p.copiesBesides(s, s.leader)
	i := slices.IndexFunc(whole, func(node raftimpl.NodeID) bool { return p.census.byID[node].ailment == ailmentNone })
	// A damaged leader cannot bring a sound heir that lags up to date, so the furthest will have to do.
	if len(whole) > 0 && !p.census.isWhole(s.ID, leader) {
		i = 0
	}
	if i >= 0 {
		from.order(order{kind: orderTransfer, region: s.ID, serial: leader.Serial, to: whole[i]})
	}
}

// lostOn returns the nodes whose copy of a region is damaged or gone, if no other has one.
func (p *planner) lostOn(s standing) (nodes []raftimpl.NodeID) {
	for _, id := range s.Replicas() {
		if !p.census.isLive(id.Node) {
			return nil
		}
		n := p.census.byID[id.Node]
		switch rp := n.reports[s.ID]; {
		case rp == nil || rp.Serial != id.Serial || (rp.Region != nil && !rp.Damaged):
			return nil
		case rp.Region == nil && n.hasWholeAncestor(s.Descriptor):
			return nil
		case rp.Damaged || n.reseeded:
			nodes = append(nodes, n.ID)
		}
	}
	return nodes
}

// hasWholeAncestor reports whether the node has a region's keys in a replica that has yet to split.
func (n *nodeRecord) hasWholeAncestor(d *Descriptor) bool {
	for _, rp := range n.reports {
		if rp.Region != nil && !rp.Damaged && rp.Region.Epoch.Version < d.Epoch.Version && rp.Region.Span.Overlaps(d.Span) {
			return true
		}
	}
	return false
}

// reseedOne reports whether it took a step. The journal's leader supplies the
// journal's snapshot, so its own turn comes under a successor.
func (p *planner) reseedOne() bool {
	nodes, self := p.census.nodes, p.census.byID[p.env.Self]
	if self == nil || slices.ContainsFunc(nodes, func(n *nodeRecord) bool { return n.live && n.ailment == ailmentReseeding }) {
		return false
	}
	if self.ailment != ailmentNone {
		heir := slices.IndexFunc(nodes, func(n *nodeRecord) bool { return n.hasWholeJournal() && n.takesVoters() })
		if heir < 0 && self.badIndex {
			heir = slices.IndexFunc(nodes, func(n *nodeRecord) bool { return n.hasWholeJournal() && !n.learner })
		}
		if heir >= 0 {
			p.journal.HandOver(nodes[heir].ID)
			return true
		}
	}
	for _, n := range nodes {
		if n == self || !n.live || !n.witnessed || !p.journalCanSpare(n, self) {
			continue
		}
		if possible, ready := p.relieve(n); ready {
			p.env.Logger.Warn("ordered a damaged node to refill", "node", n.ID)
			n.order(order{kind: orderReseed})
			return true
		} else if possible {
			return false
		}
	}
	return p.yieldTurn(self)
}

// yieldTurn hands the journal even to a damaged member, if only its leader can be spared.
func (p *planner) yieldTurn(self *nodeRecord) bool {
	heir := slices.IndexFunc(p.census.nodes, func(n *nodeRecord) bool { return n != self && !n.learner && n.hasWholeJournal() })
	if heir < 0 || !self.witnessed || !p.journalCanSpare(self, p.census.nodes[heir]) {
		return false
	}
	possible, _ := p.relieve(self)
	if possible {
		p.journal.HandOver(p.census.nodes[heir].ID)
	}
	return possible
}

// enoughRemain reports whether a group can do without one of its voters. One
// of two cannot, but it cannot do better by waiting either.
func enoughRemain(voters, remaining int) bool {
	return remaining > 0 && (2*remaining > voters || remaining == voters-1)
}

func (p *planner) journalCanSpare(node, leader *nodeRecord) bool {
	if node.isStore {
		return true
	}
	voters, remaining := 0, 0
	for _, n := range p.census.nodes {
		if n.isStore || n.learner {
			continue
		}
		if voters++; n != node && n.live && n.hasJournal {
			remaining++
		}
	}
	return leader.hasWholeJournal() && (node.learner || enoughRemain(voters, remaining))
}

// relieve reports whether every region could go on without the node and fill
// its replica again, and whether they are ready to. If they only wait for the
// node to give up their lead, it has it do so.
func (p *planner) relieve(node *nodeRecord) (possible, ready bool) {
	var transfers []order
	ready = true
	for _, s := range p.regions {
		own, held := s.replicaOn(node.ID)
		if !held {
			continue
		}
		voters := len(s.Members.Voters)
		remaining, whole := p.copiesBesides(s, node.ID)
		switch {
		case len(whole) == 0, slices.Contains(s.voters(), node.ID) && !enoughRemain(voters, remaining):
			return false, false
		case slices.Contains(whole, s.leader):
		case 2*len(whole) > voters && len(whole) == remaining:
			// They have every committed entry, and will elect one of their own.
		case s.leader == node.ID:
			transfers, ready = append(transfers, order{kind: orderTransfer, region: s.ID, serial: own.Serial, to: whole[0]}), false
		default:
			ready = false
		}
	}
	for _, o := range transfers {
		node.order(o)
	}
	return true, ready
}

// copiesBesides counts a region's other live voters that have a state, and returns those that
// are whole. The furthest comes first, since one that lags may need a snapshot before it can lead.
func (p *planner) copiesBesides(s standing, node raftimpl.NodeID) (remaining int, whole []raftimpl.NodeID) {
	for _, id := range s.Members.Voters {
		if id.Node == node || !p.census.isLive(id.Node) || p.census.report(s.ID, id) == nil {
			continue
		}
		if remaining++; p.census.isWhole(s.ID, id) {
			whole = append(whole, id.Node)
		}
	}
	slices.SortStableFunc(whole, func(a, b raftimpl.NodeID) int {
		return cmp.Compare(p.census.byID[b].reports[s.ID].Applied, p.census.byID[a].reports[s.ID].Applied)
	})
	return remaining, whole
}
