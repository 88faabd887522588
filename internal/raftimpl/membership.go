package raftimpl

import "slices"

// countDifferent counts the IDs that are in only one of the two lists.
func countDifferent(a, b []ReplicaID) int { return countMissing(a, b) + countMissing(b, a) }

// missing counts the IDs in from that are not in in.
func countMissing(from, in []ReplicaID) (n int) {
	for _, id := range from {
		if !slices.Contains(in, id) {
			n++
		}
	}
	return n
}

func (r *Replica) isVoter(id ReplicaID) bool { return slices.Contains(r.members.Voters, id) }

func (r *Replica) quorum() int { return len(r.members.Voters)/2 + 1 }

// setMembers puts a membership into effect. That can end a leadership or a campaign, complete a
// quorum, or let a campaign start that had to wait.
func (r *Replica) setMembers(members Membership) {
	r.members = members
	// The node of a leader that was removed stays alive, so nothing else would wake its sleeping followers.
	if r.role == roleFollower && !r.isVoter(r.leader) {
		r.Wake()
	}
	switch {
	case r.role == roleLeader:
		r.updateFollowers()
	case !r.isVoter(r.id):
		if r.role != roleFollower {
			r.becomeFollower()
		}
	case r.role != roleFollower:
		r.tallyVotes()
	case len(members.Voters) == 1:
		r.campaign(campaignPreVote)
	case r.election.deferred != campaignNone:
		r.campaign(r.election.deferred)
	}
}
