package raftimpl

import "slices"

// urge is a reason to campaign.
type urge byte

const (
	urgeNone  urge = iota
	urgePoll       // begin with a pre-vote
	urgeForce      // the leader asked for it: skip the pre-vote, and override loyalty
)

type election struct {
	deadline int // the tick at which to campaign
	grants   []ReplicaID
	forced   bool
	// urge is a campaign that waits for a membership entry to be applied.
	urge urge
}

func (r *Replica) resetElectionTimer() {
	r.election.deadline = r.now + r.config.ElectionTicks + r.config.Rand.IntN(r.config.ElectionTicks)
}

func (r *Replica) campaignWithin(ticks int) {
	r.election.deadline = min(r.election.deadline, r.now+ticks)
}

func (r *Replica) electionTimedOut() {
	r.becomeFollower()
	r.resetElectionTimer()
	r.campaign(urgePoll)
	if r.role == roleFollower && r.maySleep {
		// It sends no pre-vote that would wake a sleeping leader.
		r.send(r.message(msgPoke, ReplicaID{}))
	}
}

// Campaign starts a pre-vote without waiting for the timeout.
func (r *Replica) Campaign() {
	r.Wake()
	r.campaign(urgePoll)
}

func (r *Replica) campaign(u urge) {
	if r.role == roleLeader || r.lacksState() {
		return
	}
	if r.log.lastChange(r.log.commit) != 0 {
		r.election.urge = u
		return
	}
	r.election.urge = urgeNone
	switch {
	case !r.isVoter(r.id):
	case u == urgeForce:
		r.stand(roleCandidate, true)
	default:
		r.stand(rolePreCandidate, false)
	}
}

func (r *Replica) stand(as role, forced bool) {
	if as == roleCandidate {
		r.enterTerm(r.term + 1)
		r.vote = r.id
	} else {
		r.becomeFollower()
	}
	r.role, r.election.forced, r.election.grants = as, forced, []ReplicaID{r.id}
	r.resetElectionTimer()
	r.requestVotes()
	r.tally()
}

// requestVotes asks those who have not granted theirs.
//
// Requests and refusals carry a proof of commit. Without it, a group is stuck
// if the replica with the best log has not heard that its promotion committed,
// or the only remaining voter has not heard of the others' removal.
func (r *Replica) requestVotes() {
	if r.role == roleFollower {
		return
	}
	for _, id := range r.members.Voters {
		if slices.Contains(r.election.grants, id) {
			continue
		}
		m := r.message(msgVote, id)
		m.position, m.commit, m.urgent = r.log.last(), r.log.position(r.log.commit), r.election.forced
		if r.role == rolePreCandidate {
			m.kind, m.term = msgPreVote, r.term+1
		}
		r.send(m)
	}
}

func (r *Replica) countVote(from ReplicaID) {
	if r.isVoter(from) && !slices.Contains(r.election.grants, from) {
		r.election.grants = append(r.election.grants, from)
		r.tally()
	}
}

func (r *Replica) tally() {
	switch {
	case len(r.members.Voters)-missing(r.members.Voters, r.election.grants) < r.quorum():
	case r.role == rolePreCandidate:
		r.stand(roleCandidate, false)
	default:
		r.becomeLeader()
	}
}

// loyal reports whether the replica has a working leader other than candidate.
func (r *Replica) loyal(candidate ReplicaID) bool {
	if r.leader == (ReplicaID{}) || r.leader == candidate {
		return false
	}
	return r.role == roleLeader || r.now-r.following.heard < r.config.ElectionTicks
}

// outranks reports whether this log is more up to date than one that ends at p.
func (r *Replica) outranks(p Position) bool {
	last := r.log.last()
	return last.Term > p.Term || last.Term == p.Term && last.Index > p.Index
}

// Neither kind of vote depends on the voter's own view of the membership, which
// may be behind the candidate's.
func (r *Replica) handlePreVote(m Message) {
	if m.term <= r.term || r.loyal(m.From) || r.outranks(m.position) {
		r.refuse(m.From)
		return
	}
	grant := r.message(msgPreVoteGrant, m.From)
	grant.term = m.term
	r.send(grant)
}

func (r *Replica) handleVote(m Message) {
	// The vote may be split. Of two rivals, just the stronger tries again without a whole timeout.
	if r.role == roleCandidate && (r.outranks(m.position) || m.position == r.log.last() && r.id.Node < m.From.Node) {
		r.campaignWithin(r.config.HeartbeatTicks/2 + 1)
	}
	if r.vote != m.From {
		if r.vote != (ReplicaID{}) || r.leader != (ReplicaID{}) || r.outranks(m.position) {
			r.refuse(m.From)
			return
		}
		r.becomeFollower()
		r.resetElectionTimer()
		r.vote, r.unsaved.vote = m.From, true
	}
	r.send(r.message(msgVoteGrant, m.From))
}

func (r *Replica) refuse(to ReplicaID) {
	m := r.message(msgRefuse, to)
	m.commit = r.log.position(r.log.commit)
	r.send(m)
}
