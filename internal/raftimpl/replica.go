// Package raftimpl is the Raft protocol as a state machine: ticks and messages go in, and messages,
// writes and committed entries come out. It has no clock, socket or file, and knows nothing of what
// entries mean. Package host runs it.
//
// "The machine" in this package is the replicated state machine that applies the entries. To "cut" a
// log is to drop its oldest entries, and to "truncate" it is to drop its newest.
// docs/internals/raft.md gives the rules and their reasons, and the scripts in testdata show them at
// work.
package raftimpl

import (
	"errors"
	"math/rand/v2"
)

var (
	// ErrNotLeader refuses a proposal on a replica that does not lead, or is transferring its leadership.
	ErrNotLeader = errors.New("this replica is not the leader")
	// errChangePending refuses a membership proposal while an earlier one is not applied.
	errChangePending = errors.New("an earlier membership change is not applied yet")
)

// Config is shared by all the replicas of a node.
type Config struct {
	// HeartbeatTicks is the time between a leader's heartbeats.
	HeartbeatTicks int
	// ElectionTicks is the shortest election timeout. The longest is twice that.
	ElectionTicks int
	Rand          *rand.Rand
	// Alive and Space tell whether a node is up, and whether its disk has room. They are hints: a
	// wrong answer can cost time, but never safety.
	Alive func(NodeID) bool
	Space func(NodeID) Space
}

// StartState is what a replica starts from: its stored log and its machine's state.
type StartState struct {
	ID     ReplicaID
	Stored Stored
	// Synced says that the disk holds exactly Stored. Otherwise the replica writes all of it again
	// before it sends anything.
	Synced bool
	// Applied and Members describe the state machine. Both are zero if it has no state yet.
	Applied Position
	Members Membership
	// MaySleep lets the group stop its ticks while it is idle. See sleep.go.
	MaySleep bool
}

type role byte

const (
	roleFollower role = iota
	rolePreCandidate
	roleCandidate
	roleLeader
)

// maxOutbox bounds the messages that wait while the term or the vote is being written. If the disk
// stalls, further ones are dropped, as the network might drop them.
const maxOutbox = 256

// Replica is one member of one Raft group. It is not safe for concurrent use.
//
// It does no work outside itself. After any call that may have changed it, its owner collects what
// is to be done: TakeRead for answered reads, Committed for entries to apply, Flush for messages to
// send, and TakeWrite for what to put on disk. The owner reports back with Applied and Written.
type Replica struct {
	config *Config
	id     ReplicaID
	// members is the membership as of the last applied entry. A change that is only in the log has no effect.
	members Membership
	log     log
	unsaved unsaved

	term Term
	vote ReplicaID
	role role
	// leader is the leader of term, or zero if the replica knows of none or has given up on it.
	leader ReplicaID
	// round is the latest read round of this term. A leader starts rounds, and a follower echoes the
	// highest that it has seen. See read.go.
	round uint64

	election  election
	following following
	// leading is nil unless the replica is the leader.
	leading *leading
	reads   reads
	// proof is the highest entry that ProveCommit was given while the log did not hold it. It is
	// tried again after each append.
	proof Position

	// now counts ticks. It stands still while the replica sleeps.
	now      int
	maySleep bool
	asleep   bool
	// outbox holds messages until the next Flush. Ordinary appends and acknowledgements are not
	// queued here: Flush builds them.
	outbox []Message
}

// NewReplica returns a follower, or a leader if it is the only voter.
func NewReplica(config *Config, o StartState) *Replica {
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
		r.log.taken = r.log.cut.Index
		r.log.stable = r.log.cut.Index
	}
	r.resetElectionTimer()
	if o.Applied.Index != 0 {
		r.adoptState(o.Applied, o.Members)
	}
	return r
}

// Term is the latest term that the replica has seen.
func (r *Replica) Term() Term { return r.term }

// Leader returns the leader of the present term, or zero while that is unknown.
func (r *Replica) Leader() ReplicaID { return r.leader }

// LastIndex is the index of the log's last entry, which may not be on disk yet.
func (r *Replica) LastIndex() Index { return r.log.lastIndex() }

// CommitIndex is the last entry that this replica knows to be committed.
func (r *Replica) CommitIndex() Index { return r.log.commit }

// Tick advances the replica's clock by one tick. It returns false if the owner certainly has no new
// work to collect.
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
		if !r.sleepIfPaused() {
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

// Step handles a message from another replica. It reports whether the message counts as contact
// between a leader and its group: an append from this term's leader, a vote for this candidate, or a
// member's answer or request to this leader.
func (r *Replica) Step(m Message) bool {
	switch m.kind {
	case msgWake:
		r.handleWake(m)
		return false
	// These do not wake the replica by arriving. Their sleep field decides.
	case msgAppend, msgAccept:
	case msgReject, msgNeedSnapshot:
		// A paused follower that needs a snapshot answers every heartbeat like this. That must not
		// keep the group awake.
		if f := r.follower(m.From); f == nil || !r.withholdsEntries(f) {
			r.Wake()
		}
	default:
		r.Wake()
	}
	if m.commit.Term != 0 {
		r.ProveCommit(m.commit)
	}
	if !r.checkTerm(m) {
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
		r.campaign(campaignTransfer)
	case msgReadReply:
		r.reads.answer(ReadID(m.round), m.index)
	case msgAccept, msgReject, msgNeedSnapshot, msgRead:
		return r.handleFromFollower(m)
	}
	return false
}

// checkTerm applies Raft's rule for terms: it enters a later term, and tells a leader or candidate
// of an earlier one that it is out of date. It reports whether the message is still to be handled.
func (r *Replica) checkTerm(m Message) bool {
	switch {
	case m.kind == msgPreVote, m.kind == msgPreVoteGrant:
		// These carry the term in which the sender would campaign, which nobody has entered yet.
	case m.term < r.term:
		if m.IsFromLeaderOrCandidate() {
			r.refuse(m.From)
		}
		return false
	case m.term > r.term:
		// A candidate may not depose a working leader, unless that leader asked it to.
		if m.kind == msgVote && !m.urgent && r.hasWorkingLeader(m.From) {
			return false
		}
		r.enterTerm(m.term)
	}
	return true
}

// enterTerm makes the replica a follower in a later term, with no vote and no known leader.
func (r *Replica) enterTerm(term Term) {
	r.becomeFollower()
	r.term = term
	r.vote = ReplicaID{}
	r.unsaved.vote = true
	r.round = 0
	r.following = following{}
	r.election.deferred = campaignNone
}

// becomeFollower gives up any other role, and forgets the leader. It does not restart the election
// timer of a replica that is a follower already. Otherwise a candidate that cannot win could keep
// one that can from ever timing out.
func (r *Replica) becomeFollower() {
	if r.role != roleFollower {
		r.resetElectionTimer()
	}
	r.role = roleFollower
	r.leader = ReplicaID{}
	r.leading = nil
	r.asleep = false
	r.election.votes = nil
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

// Flush passes to emit each message that is ready to be sent. It emits none while the term or the
// vote is not on disk, since a crash could then make the replica break a promise.
//
// Appends and acknowledgements are built here, and not when their cause arrives, so that one message
// covers everything since the last Flush. A message is valid only during the call of emit.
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
