package plan

import (
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	// Two nodes count as balanced if they differ by no more than the larger load divided by toleranceDivisor, which is 5%.
	toleranceDivisor = 20
	// Leaders move in rounds, with time in between for the reports to show the result.
	leaderRoundInterval = time.Second
	transfersPerRound   = 256
)

// planByteBalance moves replicas from nodes that hold many bytes to nodes that hold few.
func planByteBalance(d *draft) {
	nodes := slices.DeleteFunc(slices.Clone(d.Cluster.Nodes()), func(n *Node) bool { return !n.takesVoters() })
	for d.Policy.Replicas > 0 && d.allowance[Moving] > 0 {
		slices.SortStableFunc(nodes, d.compareLoads)
		if !planBalancingMove(d, nodes) {
			return
		}
		d.allowance[Moving]--
	}
}

// planBalancingMove adds one move, if it finds any, from as loaded a node as possible to as unloaded a one.
func planBalancingMove(d *draft, leastLoadedFirst []*Node) bool {
	for _, from := range slices.Backward(leastLoadedFirst) {
		fromBytes := d.loads[from.ID].bytes
		for _, to := range leastLoadedFirst {
			gap := fromBytes - d.loads[to.ID].bytes
			if gap <= fromBytes/toleranceDivisor {
				break
			}
			if s := largestMovable(d, from.ID, to.ID, gap); s != nil {
				d.addMove(*s, s.Layout().WithVoterMoved(from.ID, to.ID))
				return true
			}
		}
	}
	return false
}

// largestMovable returns the largest region whose move would narrow the gap between two nodes, or nil.
func largestMovable(d *draft, from, to raftimpl.NodeID, gap int64) (best *RegionStatus) {
	for i, s := range d.regions {
		// Any region smaller than the gap would narrow it. The margin keeps one whose size wavers from being sent back.
		fits := s.Bytes > 0 && 4*s.Bytes <= 3*gap && (best == nil || s.Bytes > best.Bytes)
		if fits && s.Steady && s.IsOn(from) && !s.IsOn(to) && d.isFree(s) && d.plan.Memory.Pinned[s.ID].IsZero() {
			best = &d.regions[i]
		}
	}
	return best
}

// planLeaderBalance hands regions from nodes that lead many to the voter that leads the fewest.
func planLeaderBalance(d *draft) {
	if d.Now.Sub(d.plan.Memory.LeadersBalanced) < leaderRoundInterval {
		return
	}
	d.plan.Memory.LeadersBalanced = d.Now
	transfers := 0
	for _, s := range d.regions {
		if !d.isFree(s) || !s.Steady || transfers == transfersPerRound {
			continue
		}
		successor := s.Leader
		for _, voter := range s.Members.Voters {
			if d.Cluster.Node(voter.Node).takesVoters() && d.loads[voter.Node].leaders < d.loads[successor].leaders {
				successor = voter.Node
			}
		}
		// A difference of one is left alone, because a transfer would only reverse it.
		if from, to := d.loads[s.Leader], d.loads[successor]; from.leaders-to.leaders > 1+from.leaders/toleranceDivisor {
			d.add(transferLeader(s, successor))
			from.leaders--
			to.leaders++
			transfers++
		}
	}
}
