package raftimpl

import "slices"

// campaignKind says how a campaign begins.
type campaignKind byte

const (
	campaignNone campaignKind = iota
	// campaignPreVote begins with a pre-vote, which raises nobody's term.
	campaignPreVote
	// campaignTransfer was asked for by the leader. It skips the pre-vote, and the others vote
	// although they have a working leader.
	campaignTransfer
)

// election is a replica's election timer, and the state of its campaign.
type election struct {
	deadline int // the tick at which to campaign
	// votes lists who has granted the present pre-vote or vote, including the replica itself.
	votes []ReplicaID
	// isTransfer says that the present campaign is a campaignTransfer.
	isTransfer bool
	// deferred is a campaign that has to wait until a committed membership change is applied.
	deferred campaignKind
}

func (r *Replica) resetElectionTimer() {
	r.election.deadline = r.now + r.config.ElectionTicks + r.config.Rand.IntN(r.config.ElectionTicks)
}

// campaignWithin makes the election timer run out after at most that many ticks.
func (r *Replica) campaignWithin(ticks int) {
	r.election.deadline = min(r.election.deadline, r.now+ticks)
}

func (r *Replica) electionTimedOut() {
	r.becomeFollower()
	r.resetElectionTimer()
	r.campaign(campaignPreVote)
	if r.role == roleFollower && r.maySleep {
		// This replica could not campaign, so it has sent no pre-vote that would wake a sleeping
		// leader. It does not know the leader, and asks every node.
		r.send(r.message(msgWake, ReplicaID{}))
	}
}

// Campaign starts a pre-vote without waiting for the timeout.
func (r *Replica) Campaign() {
	r.Wake()
	r.campaign(campaignPreVote)
}

// campaign starts an election, if this replica is a voter with a usable state.
//
// It waits while a committed membership change is unapplied. So no candidate counts votes under a
// membership that is more than one change old, and its quorum overlaps every other that is in use.
func (r *Replica) campaign(kind campaignKind) {
	if r.role == roleLeader || r.lacksState() {
		return
	}
	if r.log.lastMembershipIndex(r.log.commit) != 0 {
		r.election.deferred = kind
		return
	}
	r.election.deferred = campaignNone
	switch {
	case !r.isVoter(r.id):
	case kind == campaignTransfer:
		r.becomeCandidate(roleCandidate, true)
	default:
		r.becomeCandidate(rolePreCandidate, false)
	}
}

// becomeCandidate starts a pre-vote or a real election, according to the role. Only a real election
// enters a new term.
func (r *Replica) becomeCandidate(as role, isTransfer bool) {
	if as == roleCandidate {
		r.enterTerm(r.term + 1)
		r.vote = r.id
	} else {
		r.becomeFollower()
	}
	r.role = as
	r.election.isTransfer = isTransfer
	r.election.votes = []ReplicaID{r.id}
	r.resetElectionTimer()
	r.requestVotes()
	r.tallyVotes()
}

// requestVotes asks each voter that has not granted its vote yet.
//
// Requests and refusals carry the sender's last committed entry, for ProveCommit. Without that, a
// group would be stuck if the replica with the best log has not heard that its own promotion
// committed, or if the only remaining voter has not heard that the others were removed.
func (r *Replica) requestVotes() {
	if r.role == roleFollower {
		return
	}
	for _, id := range r.members.Voters {
		if slices.Contains(r.election.votes, id) {
			continue
		}
		m := r.message(msgVote, id)
		m.position = r.log.last()
		m.commit = r.log.position(r.log.commit)
		m.urgent = r.election.isTransfer
		if r.role == rolePreCandidate {
			m.kind = msgPreVote
			m.term = r.term + 1
		}
		r.send(m)
	}
}

func (r *Replica) countVote(from ReplicaID) {
	if r.isVoter(from) && !slices.Contains(r.election.votes, from) {
		r.election.votes = append(r.election.votes, from)
		r.tallyVotes()
	}
}

// tallyVotes moves on from a pre-vote to an election, or from an election to leadership, if a quorum
// of the present voters has agreed.
func (r *Replica) tallyVotes() {
	granted := len(r.members.Voters) - countMissing(r.members.Voters, r.election.votes)
	if granted < r.quorum() {
		return
	}
	if r.role == rolePreCandidate {
		r.becomeCandidate(roleCandidate, false)
	} else {
		r.becomeLeader()
	}
}

// hasWorkingLeader reports whether the replica leads, or has heard from its leader within the
// election timeout. A leader that is itself the candidate does not count, since it has evidently
// stopped leading.
func (r *Replica) hasWorkingLeader(candidate ReplicaID) bool {
	if r.leader == (ReplicaID{}) || r.leader == candidate {
		return false
	}
	return r.role == roleLeader || r.now-r.following.heardAt < r.config.ElectionTicks
}

// isMoreUpToDate reports whether this replica's log is more up to date, in the paper's sense, than
// one that ends at p.
func (r *Replica) isMoreUpToDate(p Position) bool {
	last := r.log.last()
	return last.Term > p.Term || last.Term == p.Term && last.Index > p.Index
}

// handlePreVote says whether the replica would vote for the sender, and changes no state. Like
// handleVote it does not consult the membership, since its own may be behind the candidate's.
func (r *Replica) handlePreVote(m Message) {
	if m.term <= r.term || r.hasWorkingLeader(m.From) || r.isMoreUpToDate(m.position) {
		r.refuse(m.From)
		return
	}
	grant := r.message(msgPreVoteGrant, m.From)
	grant.term = m.term
	r.send(grant)
}

// handleVote grants at most one vote in a term, and only to a log that is at least as up to date as its own.
func (r *Replica) handleVote(m Message) {
	// Two candidates in one term may split the vote. The one with the better log, or else the lower
	// ID, tries again soon. The other waits out its timeout, so they do not collide again.
	if r.role == roleCandidate && (r.isMoreUpToDate(m.position) || m.position == r.log.last() && r.id.Node < m.From.Node) {
		r.campaignWithin(r.config.HeartbeatTicks/2 + 1)
	}
	if r.vote != m.From {
		if r.vote != (ReplicaID{}) || r.leader != (ReplicaID{}) || r.isMoreUpToDate(m.position) {
			r.refuse(m.From)
			return
		}
		r.becomeFollower()
		r.resetElectionTimer()
		r.vote = m.From
		r.unsaved.vote = true
	}
	r.send(r.message(msgVoteGrant, m.From))
}

func (r *Replica) refuse(to ReplicaID) {
	m := r.message(msgRefuse, to)
	m.commit = r.log.position(r.log.commit)
	r.send(m)
}
