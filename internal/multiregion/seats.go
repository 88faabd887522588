package multiregion

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// seats are the nodes that a region is on, or should be.
type seats struct {
	voters []raftimpl.NodeID
	// learners stay learners. One on its way to a vote is among the voters.
	learners []raftimpl.NodeID
}

func (s seats) all() []raftimpl.NodeID { return slices.Concat(s.voters, s.learners) }

func (s seats) has(node raftimpl.NodeID) bool {
	return slices.Contains(s.voters, node) || slices.Contains(s.learners, node)
}

// replaced has a voter on one node in place of that on another.
func (s seats) replaced(from, to raftimpl.NodeID) seats {
	others := slices.DeleteFunc(slices.Clone(s.voters), func(n raftimpl.NodeID) bool { return n == from })
	return seats{voters: append(others, to)}
}

func nodesOf(replicas []raftimpl.ReplicaID) []raftimpl.NodeID {
	nodes := make([]raftimpl.NodeID, len(replicas))
	for i, id := range replicas {
		nodes[i] = id.Node
	}
	return nodes
}

func (d *Descriptor) voters() []raftimpl.NodeID { return nodesOf(d.Members.Voters) }

func (d *Descriptor) seats() seats { return seats{d.voters(), nodesOf(d.Members.Learners)} }

// isExactlyOn reports whether the region has a replica in each of the seats, and no other.
func (d *Descriptor) isExactlyOn(s seats) bool {
	fill := func(replicas []raftimpl.ReplicaID, nodes []raftimpl.NodeID) bool {
		return len(replicas) == len(nodes) &&
			!slices.ContainsFunc(replicas, func(id raftimpl.ReplicaID) bool { return !slices.Contains(nodes, id.Node) })
	}
	return fill(d.Members.Voters, s.voters) && fill(d.Members.Learners, s.learners)
}

// needsCopy reports whether one of the seats would get a snapshot of the region.
func (d *Descriptor) needsCopy(s seats) bool {
	return slices.ContainsFunc(s.all(), func(node raftimpl.NodeID) bool { return !d.isOn(node) })
}

// stepToward returns the one change that brings the region nearer to the
// wanted seats. A voter is removed only once its replacement votes, and those
// for which first holds go before the others.
func (d *Descriptor) stepToward(wanted seats, first func(raftimpl.NodeID) bool) changeReplicas {
	voters, learners := slices.Clone(d.Members.Voters), slices.Clone(d.Members.Learners)
	shouldVote := func(id raftimpl.ReplicaID) bool { return slices.Contains(wanted.voters, id.Node) }
	leaving := slices.IndexFunc(voters, func(id raftimpl.ReplicaID) bool { return !shouldVote(id) && first(id.Node) })
	if leaving < 0 {
		leaving = slices.IndexFunc(voters, func(id raftimpl.ReplicaID) bool { return !shouldVote(id) })
	}
	stray := slices.IndexFunc(learners, func(id raftimpl.ReplicaID) bool { return !wanted.has(id.Node) })
	switch promoted := slices.IndexFunc(learners, shouldVote); {
	case stray >= 0:
		learners = slices.Delete(learners, stray, stray+1)
	case len(voters) > len(wanted.voters):
		voters = slices.Delete(voters, leaving, leaving+1)
	case promoted >= 0:
		voters = append(voters, learners[promoted])
		learners = slices.Delete(learners, promoted, promoted+1)
	default:
		missing := slices.DeleteFunc(wanted.all(), d.isOn)
		// The ConfVer that adds a replica is its serial, so a node's serials rise.
		learners = append(learners, raftimpl.ReplicaID{Node: missing[0], Serial: raftimpl.Serial(d.Epoch.ConfVer + 1)})
	}
	return changeReplicas{d.Epoch, raftimpl.Membership{Voters: voters, Learners: learners}}
}
