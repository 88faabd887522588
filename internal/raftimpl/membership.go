package raftimpl

import "slices"

func distance(a, b []ReplicaID) int { return missing(a, b) + missing(b, a) }

// missing counts the IDs in from that are not in in.
func missing(from, in []ReplicaID) (n int) {
	for _, id := range from {
		if !slices.Contains(in, id) {
			n++
		}
	}
	return n
}

func (r *Replica) isVoter(id ReplicaID) bool { return slices.Contains(r.members.Voters, id) }

func (r *Replica) quorum() int { return len(r.members.Voters)/2 + 1 }

func (r *Replica) setMembers(members Membership) {
	// A leader that has left stays alive, so nothing else would wake those who sleep under it.
	if r.members = members; r.role == roleFollower && !r.isVoter(r.leader) {
		r.Wake()
	}
	switch {
	case r.role == roleLeader:
		r.leadMembers()
	case !r.isVoter(r.id):
		if r.role != roleFollower {
			r.becomeFollower()
		}
	case r.role != roleFollower:
		r.tally()
	case len(members.Voters) == 1:
		r.campaign(urgePoll)
	case r.election.urge != urgeNone:
		r.campaign(r.election.urge)
	}
}
