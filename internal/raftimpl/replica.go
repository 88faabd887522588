// Package raftimpl is the Raft protocol as a state machine: ticks and messages
// go in, and messages, writes and committed entries come out. It has no clock,
// socket or file, and knows nothing of what entries mean. Package host runs it.
package raftimpl

import (
	"errors"
	"math/rand/v2"
)

var (
	// ErrNotLeader refuses a proposal on a replica that does not lead, or is handing over.
	ErrNotLeader = errors.New("this replica is not the leader")
	// errChangePending refuses a membership proposal while an earlier one is not applied.
	errChangePending = errors.New("an earlier membership change is not applied yet")
)

// Config is shared by all the replicas of a node.
type Config struct {
	HeartbeatTicks int
	// ElectionTicks is the shortest election timeout. The longest is twice that.
	ElectionTicks int
	Rand          *rand.Rand
	// Alive and Space are hints. Safety never depends on them.
	Alive func(NodeID) bool
	Space func(NodeID) Space
}

// Origin is what a replica starts from.
type Origin struct {
	ID     ReplicaID
	Stored Stored
	// Synced says that the disk holds exactly Stored.
	Synced bool
	// Applied and Members describe the state machine. Both are zero if it has no state yet.
	Applied  Position
	Members  Membership
	MaySleep bool
}

type role byte

const (
	roleFollower role = iota
	rolePreCandidate
	roleCandidate
	roleLeader
)

// maxOutbox bounds the messages that wait for a stalled disk. Further ones are lost.
const maxOutbox = 256

// Replica is one member of one group. After any call that may change it, its
// owner collects the work: TakeRead, Committed, Flush and TakeWrite.
type Replica struct {
	config  *Config
	id      ReplicaID
	members Membership // as of log.applied
	log     log
	unsaved unsaved

	term   Term
	vote   ReplicaID
	role   role
	leader ReplicaID
	// round is the latest read round of this term, begun as leader or seen as follower.
	round uint64

	election  election
	following following
	leading   *leading // nil in any other role
	reads     reads
	// proof is the highest entry said to be committed that the log did not hold.
	proof Position

	now      int // in ticks, which stop during sleep
	maySleep bool
	asleep   bool
	outbox   []Message
}

// NewReplica returns a follower, or a leader if it is the only voter.
func NewReplica(config *Config, o Origin) *Replica {
	r := &Replica{
		config:   config,
		id:       o.ID,
		log:      newLog(o.Stored),
		term:     o.Stored.State.Term,
		vote:     o.Stored.State.Vote,
		reads:    newReads(config.Rand),
		maySleep: o.MaySleep,
	}
	if !o.Synced {
		r.unsaved = unsaved{vote: true, whole: true}
		r.log.taken, r.log.stable = r.log.cut.Index, r.log.cut.Index
	}
	r.resetElectionTimer()
	if o.Applied.Index != 0 {
		r.adopt(o.Applied, o.Members)
	}
	return r
}

// Term is the latest term that the replica has seen.
func (r *Replica) Term() Term { return r.term }

// Leader is zero while the leader of Term is unknown.
func (r *Replica) Leader() ReplicaID { return r.leader }

// LastIndex is where the log ends, on disk or not.
func (r *Replica) LastIndex() Index { return r.log.lastIndex() }

// CommitIndex is the last entry that this replica knows to be committed.
func (r *Replica) CommitIndex() Index { return r.log.commit }

// Tick lets time pass, and reports whether that may have made work.
func (r *Replica) Tick() bool {
	if r.asleep {
		return false
	}
	r.now++
	beat := r.now%r.config.HeartbeatTicks == 0
	switch {
	case r.role == roleLeader:
		if beat {
			r.heartbeat()
		}
		return beat
	case r.now >= r.election.deadline:
		if !r.restWhilePaused() {
			r.electionTimedOut()
		}
		return true
	case beat:
		r.requestVotes()
		r.reads.retry()
		return r.role != roleFollower || r.reads.unsent
	}
	return false
}

// Step takes a message. It reports whether the sender spoke as this term's
// leader, or as one who supports this replica for it.
func (r *Replica) Step(m Message) bool {
	switch m.kind {
	case msgPoke:
		r.handlePoke(m)
		return false
	case msgAppend, msgAccept: // these say themselves whether to sleep
	case msgReject, msgNeedSnapshot:
		// A paused follower that is behind the log answers every heartbeat so.
		if f := r.follower(m.From); f == nil || !r.withholds(f) {
			r.Wake()
		}
	default:
		r.Wake()
	}
	if m.commit.Term != 0 {
		r.ProveCommit(m.commit)
	}
	if !r.settleTerm(m) {
		return false
	}
	switch m.kind {
	case msgPreVote:
		r.handlePreVote(m)
	case msgPreVoteGrant:
		if r.role == rolePreCandidate && m.term == r.term+1 {
			r.countVote(m.From)
		}
	case msgVote:
		r.handleVote(m)
	case msgVoteGrant:
		if r.role == roleCandidate {
			r.countVote(m.From)
			return true
		}
	case msgAppend:
		if r.role != roleLeader {
			r.handleAppend(m)
			return true
		}
	case msgTimeoutNow:
		r.campaign(urgeForce)
	case msgReadReply:
		r.reads.answer(ReadID(m.round), m.index)
	case msgAccept, msgReject, msgNeedSnapshot, msgRead:
		return r.handleFollower(m)
	}
	return false
}

// settleTerm adopts a later term or answers an earlier one, and reports
// whether the message is still to be handled.
func (r *Replica) settleTerm(m Message) bool {
	switch {
	case m.kind == msgPreVote, m.kind == msgPreVoteGrant:
		// Their term is only a plan.
	case m.term < r.term:
		if m.Summons() {
			r.refuse(m.From)
		}
		return false
	case m.term > r.term:
		if m.kind == msgVote && !m.urgent && r.loyal(m.From) {
			return false
		}
		r.enterTerm(m.term)
	}
	return true
}

func (r *Replica) enterTerm(term Term) {
	r.becomeFollower()
	r.term, r.vote, r.unsaved.vote = term, ReplicaID{}, true
	r.round, r.following, r.election.urge = 0, following{}, urgeNone
}

// becomeFollower leaves a follower's timer running, so that a candidate who
// cannot win does not hold off one who can.
func (r *Replica) becomeFollower() {
	if r.role != roleFollower {
		r.resetElectionTimer()
	}
	r.role, r.leader, r.leading, r.asleep = roleFollower, ReplicaID{}, nil, false
	r.election.grants = nil
}

// message returns a message of this replica's term.
func (r *Replica) message(kind messageKind, to ReplicaID) Message {
	return Message{kind: kind, From: r.id, To: to, term: r.term}
}

func (r *Replica) send(m Message) {
	if len(r.outbox) < maxOutbox {
		r.outbox = append(r.outbox, m)
	}
}

// Flush emits the messages that are due, or none while the term or vote is not
// on disk. Appends and acknowledgements are made here, not when their cause
// arrives, so that one message covers everything since the last Flush.
// A message is valid only during the call of emit.
func (r *Replica) Flush(emit func(Message)) {
	if r.unsaved.vote || r.unsaved.voteInFlight {
		return
	}
	r.advanceReads()
	for _, m := range r.outbox {
		emit(m)
	}
	r.outbox = nil
	if r.role != roleLeader {
		r.acknowledge(emit)
		return
	}
	for i := range r.leading.followers {
		r.replicate(&r.leading.followers[i], emit)
	}
}
