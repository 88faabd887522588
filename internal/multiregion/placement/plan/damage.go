package plan

import (
	"cmp"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// reseedStepTimeouts is the number of election timeouts that a reseed, or a handover of the journal, gets to show in the reports.
const reseedStepTimeouts = 5

// planDamage deals with nodes whose stores are damaged. It has them reseeded, one
// at a time and only while the others have intact copies of all that they hold.
// It raises CORRUPT for data of which nobody has an intact copy.
func planDamage(d *draft) {
	c := d.Cluster
	if !slices.ContainsFunc(c.Nodes(), func(n *Node) bool { return n.hasDamage() || n.Reseeded || n.Disputed }) {
		return
	}
	corrupt := map[raftimpl.NodeID]bool{}
	for _, s := range d.regions {
		restartForgottenReplicas(d, s)
		moveLeaderOffDamage(d, s)
		for _, node := range nodesThatLost(c, s) {
			corrupt[node] = true
		}
	}
	for _, n := range c.Nodes() {
		if corrupt[n.ID] || (n.Live && n.Disputed) {
			d.add(RaiseCorrupt{n.ID})
		}
	}
	if d.tiled && d.Now.After(d.plan.Memory.ReseedAfter) && planReseedStep(d) {
		d.plan.Memory.ReseedAfter = d.Now.Add(reseedStepTimeouts * d.ElectionTimeout)
	}
}

// restartForgottenReplicas starts a region's replica on a reseeded node that lacks it. Such a node starts none on its own.
func restartForgottenReplicas(d *draft, s RegionStatus) {
	for _, id := range s.Replicas() {
		if n := d.Cluster.Node(id.Node); n != nil && n.Live && n.Reseeded && !n.AwaitingReply {
			if rp := n.Reports[s.ID]; rp == nil || rp.Serial < id.Serial {
				d.add(SendOrder{n.ID, multiregion.Order{Kind: multiregion.OrderStartReplica, Region: s.ID, Serial: id.Serial}})
			}
		}
	}
}

// moveLeaderOffDamage moves a region's leadership off a damaged node, because snapshots come from leaders.
func moveLeaderOffDamage(d *draft, s RegionStatus) {
	c := d.Cluster
	from := c.Node(s.Leader)
	if from == nil || !from.hasDamage() || from.AwaitingReply {
		return
	}
	leader, _ := s.ReplicaOn(s.Leader)
	_, intact := otherVoters(c, s, s.Leader)
	i := slices.IndexFunc(intact, func(node raftimpl.NodeID) bool { return !c.Node(node).hasDamage() })
	// A leader whose own copy is not known to be intact cannot send a snapshot to a
	// successor that lags. So it takes the one that has come furthest, even on a damaged node.
	if len(intact) > 0 && !isIntact(c, s.ID, leader) {
		i = 0
	}
	if i >= 0 {
		d.add(transferLeader(s, intact[i]))
	}
}

// isIntact reports whether a replica could supply a snapshot.
func isIntact(c *Cluster, region multiregion.RegionID, id raftimpl.ReplicaID) bool {
	rp := c.report(region, id)
	return rp != nil && !rp.Damaged && c.Node(id.Node).knowsItsDamage()
}

// otherVoters looks at a region's voters on live nodes but one. It counts those
// that have a state, and returns those that are intact. The one that has come
// furthest is first, because one that lags may need a snapshot before it can lead.
func otherVoters(c *Cluster, s RegionStatus, except raftimpl.NodeID) (withState int, intact []raftimpl.NodeID) {
	for _, id := range s.Members.Voters {
		if id.Node == except || !c.IsLive(id.Node) || c.report(s.ID, id) == nil {
			continue
		}
		withState++
		if isIntact(c, s.ID, id) {
			intact = append(intact, id.Node)
		}
	}
	slices.SortStableFunc(intact, func(a, b raftimpl.NodeID) int {
		return cmp.Compare(c.Node(b).Reports[s.ID].Applied, c.Node(a).Reports[s.ID].Applied)
	})
	return withState, intact
}

// nodesThatLost returns the nodes whose copy of a region is damaged or was given
// up in a reseed, but only if it is certain that no node has an intact one.
func nodesThatLost(c *Cluster, s RegionStatus) (nodes []raftimpl.NodeID) {
	for _, id := range s.Replicas() {
		if !c.IsLive(id.Node) {
			return nil
		}
		n := c.Node(id.Node)
		switch rp := n.Reports[s.ID]; {
		case rp == nil || rp.Serial != id.Serial || (rp.Region != nil && !rp.Damaged):
			return nil
		case rp.Region == nil && hasIntactAncestor(n, s.Descriptor):
			return nil
		case rp.Damaged || n.Reseeded:
			nodes = append(nodes, n.ID)
		}
	}
	return nodes
}

// hasIntactAncestor reports whether a node has some of a region's keys in an older replica, such as one that has yet to split.
func hasIntactAncestor(n *Node, region *multiregion.Descriptor) bool {
	for _, rp := range n.Reports {
		if rp.Region != nil && !rp.Damaged && rp.Region.Epoch.Version < region.Epoch.Version && rp.Region.Span.Overlaps(region.Span) {
			return true
		}
	}
	return false
}

// planReseedStep reseeds one node or hands the journal over, and reports whether
// it did either. The journal's leader supplies the journal's snapshot, so it is
// reseeded only under a successor.
func planReseedStep(d *draft) bool {
	nodes, self := d.Cluster.Nodes(), d.Cluster.Node(d.Self)
	if self == nil || slices.ContainsFunc(nodes, func(n *Node) bool { return n.Live && n.Repair == multiregion.RepairReseeding }) {
		return false
	}
	if self.hasDamage() {
		successor := slices.IndexFunc(nodes, func(n *Node) bool { return n.hasIntactJournal() && n.takesVoters() })
		if successor < 0 && self.JournalIndexDamaged {
			successor = slices.IndexFunc(nodes, func(n *Node) bool { return n.hasIntactJournal() && !n.Learner })
		}
		if successor >= 0 {
			d.add(HandOverJournal{nodes[successor].ID})
			return true
		}
	}
	for _, n := range nodes {
		if n == self || !n.Live || !n.OtherCopiesVerified || !journalCanSpare(d.Cluster, n, self) {
			continue
		}
		possible, ready := prepareRegionsToSpare(d, n)
		if ready {
			d.add(Reseed{n.ID})
		}
		if possible {
			return ready
		}
	}
	return handOverToBeReseeded(d, self)
}

// handOverToBeReseeded is for when the journal's leader is the only node that the
// cluster can spare. It then hands the journal over even to a damaged member.
func handOverToBeReseeded(d *draft, self *Node) bool {
	nodes := d.Cluster.Nodes()
	successor := slices.IndexFunc(nodes, func(n *Node) bool { return n != self && !n.Learner && n.hasIntactJournal() })
	if successor < 0 || !self.OtherCopiesVerified || !journalCanSpare(d.Cluster, self, nodes[successor]) {
		return false
	}
	possible, _ := prepareRegionsToSpare(d, self)
	if possible {
		d.add(HandOverJournal{nodes[successor].ID})
	}
	return possible
}

// enoughRemain reports whether a group can do without one of its voters. A group
// of two loses its quorum, but is allowed to, because it could do no better by waiting.
func enoughRemain(voters, remaining int) bool {
	return remaining > 0 && (2*remaining > voters || remaining == voters-1)
}

// journalCanSpare reports whether the journal could go on without a node, and the given leader could send it a snapshot.
func journalCanSpare(c *Cluster, node, leader *Node) bool {
	if node.IsStore {
		return true
	}
	voters, remaining := 0, 0
	for _, n := range c.Nodes() {
		if !n.votesInJournal() {
			continue
		}
		voters++
		if n != node && n.Live && n.HasJournal {
			remaining++
		}
	}
	return leader.hasIntactJournal() && (node.Learner || enoughRemain(voters, remaining))
}

// prepareRegionsToSpare reports whether it is possible for every region to go on
// without a node and give it a new replica, and whether they are ready to. If it is
// possible, it has the node hand over the regions that wait only for that.
func prepareRegionsToSpare(d *draft, node *Node) (possible, ready bool) {
	var transfers []Action
	ready = true
	for _, s := range d.regions {
		if !s.IsOn(node.ID) {
			continue
		}
		voters := len(s.Members.Voters)
		remaining, intact := otherVoters(d.Cluster, s, node.ID)
		switch {
		case len(intact) == 0, slices.Contains(s.Voters(), node.ID) && !enoughRemain(voters, remaining):
			return false, false
		case slices.Contains(intact, s.Leader):
			// The leader can send the snapshot.
		case 2*len(intact) > voters && len(intact) == remaining:
			// The others have every committed entry between them, and whichever they elect is intact.
		case s.Leader == node.ID:
			transfers = append(transfers, transferLeader(s, intact[0]))
			ready = false
		default:
			ready = false
		}
	}
	d.plan.Actions = append(d.plan.Actions, transfers...)
	return true, ready
}
