package raftimpl

import "math/rand/v2"

// A read index is a commit index that covers every entry committed before the read began. The
// leader may give out its own commit index as one, once it has made sure that no later leader
// existed at that time. For that it starts a round: it raises the round number that its appends
// carry, and waits until a quorum has echoed the new number.

// ReadID names a request for a read index. A replica's IDs rise by one.
type ReadID uint64

// reads is the side of ReadIndex that asks, on a leader or a follower. One request is out at a time,
// and all the reads that arrive meanwhile share the next.
type reads struct {
	// asked is the latest request, and answered the latest that has an answer. They differ while a request is out.
	asked, answered ReadID
	// index is the answer to answered, or zero once TakeRead has returned it.
	index Index
	// waiting says that reads are waiting for the request after asked.
	waiting bool
	// unsent says that the request asked has to be sent, or sent again.
	unsent bool
}

// newReads starts at a random ID, so that an answer to a request from before a
// restart cannot pass for a fresh one.
func newReads(r *rand.Rand) reads {
	first := ReadID(r.Uint64()>>2 + 1)
	return reads{asked: first, answered: first}
}

func (q *reads) busy() bool { return q.waiting || q.asked != q.answered }

// retry has the open request sent again. It keeps its ID, because an answer to any copy of it was
// made after its reads began.
func (q *reads) retry() { q.unsent = q.asked != q.answered }

func (q *reads) answer(id ReadID, index Index) {
	if id == q.asked && id != q.answered {
		q.answered = id
		q.index = index
		q.unsent = false
	}
}

// pendingRead is a request that a leader has not answered yet.
type pendingRead struct {
	id ReadID // zero if there is none
	// round is the read round that confirms the request. It is zero until index has been chosen.
	round uint64
	index Index
}

func (p *pendingRead) request(id ReadID) {
	if p.id != id {
		*p = pendingRead{id: id}
	}
}

// Read asks for an index that covers every entry committed before the call. The answer has come once
// TakeRead returns this ID or a later one.
func (r *Replica) Read() ReadID {
	r.Wake()
	r.reads.waiting = true
	return r.reads.asked + 1
}

// TakeRead returns the latest answer, or a zero index if there is no new one.
func (r *Replica) TakeRead() (ReadID, Index) {
	r.advanceReads()
	index := r.reads.index
	r.reads.index = 0
	return r.reads.answered, index
}

// advanceReads sends this replica's next request and, on a leader, answers every request that a
// quorum has confirmed.
func (r *Replica) advanceReads() {
	r.askRead()
	// Until a leader has committed an entry of its own term, its commit index may be behind that of
	// its predecessor.
	if r.role != roleLeader || r.log.position(r.log.commit).Term != r.term {
		return
	}
	round := r.round + 1
	// Once the leader has answered its own request, it can make the next one for the reads that were waiting.
	for r.serveRead(&r.leading.read, r.id, round) {
		r.askRead()
	}
	for i := range r.leading.followers {
		f := &r.leading.followers[i]
		r.serveRead(&f.read, f.id, round)
	}
}

func (r *Replica) askRead() {
	q := &r.reads
	if q.waiting && q.asked == q.answered {
		q.asked = q.asked + 1
		q.waiting = false
		q.unsent = true
	}
	if !q.unsent || r.leader == (ReplicaID{}) {
		return
	}
	q.unsent = false
	if r.role == roleLeader {
		r.leading.read.request(q.asked)
		return
	}
	m := r.message(msgRead, r.leader)
	m.round = uint64(q.asked)
	r.send(m)
}

// serveRead answers p if a quorum has been in this term since the read began, and reports whether it
// did. Otherwise p waits for the given round, which is started if it has not been.
//
// The request itself shows that its sender was in this term. So among three voters, the leader
// can answer a follower's read without a round of heartbeats.
func (r *Replica) serveRead(p *pendingRead, from ReplicaID, round uint64) bool {
	if p.id == 0 {
		return false
	}
	if p.round == 0 {
		p.round = round
		p.index = r.log.commit
	}
	if !r.quorumAgrees(func(f *follower) bool { return f.round >= p.round || f.id == from }) {
		if p.round > r.round {
			r.startRound()
		}
		return false
	}
	if from == r.id {
		r.reads.answer(p.id, p.index)
	} else {
		m := r.message(msgReadReply, from)
		m.round = uint64(p.id)
		m.index = p.index
		r.send(m)
	}
	*p = pendingRead{}
	return true
}

func (r *Replica) startRound() {
	r.round++
	for i := range r.leading.followers {
		f := &r.leading.followers[i]
		f.heartbeatDue = f.heartbeatDue || f.voter
	}
}
