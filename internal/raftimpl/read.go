package raftimpl

import "math/rand/v2"

// ReadID names a request for a read index. A replica's IDs rise by one.
type ReadID uint64

// reads is the asking side of ReadIndex. One request is out at a time, and all
// the reads that arrive meanwhile share the next.
type reads struct {
	asked, answered ReadID
	index           Index // the answer, until it is taken
	waiting         bool  // for the request after asked
	unsent          bool
}

// newReads starts at a random ID, so that an answer to a request from before a
// restart cannot pass for a fresh one.
func newReads(r *rand.Rand) reads {
	first := ReadID(r.Uint64()>>2 + 1)
	return reads{asked: first, answered: first}
}

func (q *reads) busy() bool { return q.waiting || q.asked != q.answered }

// retry keeps the ID: any answer to it was made after its reads began.
func (q *reads) retry() { q.unsent = q.asked != q.answered }

func (q *reads) answer(id ReadID, index Index) {
	if id == q.asked && id != q.answered {
		q.answered, q.index, q.unsent = id, index, false
	}
}

// pendingRead is a request that a leader has not answered yet.
type pendingRead struct {
	id    ReadID // zero if there is none
	round uint64 // that confirms it; zero until it has an index
	index Index
}

func (p *pendingRead) request(id ReadID) {
	if p.id != id {
		*p = pendingRead{id: id}
	}
}

// Read asks for an index that covers every entry committed before the call. It
// is answered once TakeRead returns this ID or a later one.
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

func (r *Replica) advanceReads() {
	r.askRead()
	// Until it commits an entry of its own, a leader does not know all that is committed.
	if r.role != roleLeader || r.log.position(r.log.commit).Term != r.term {
		return
	}
	round := r.round + 1
	// The answer to one request of its own frees the next.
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
		q.asked, q.waiting, q.unsent = q.asked+1, false, true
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

// serveRead answers p, and reports so, once a quorum was in this term after the
// read began. The request itself shows that of its sender, so among three
// voters a follower's read needs no round. Otherwise p starts or joins round.
func (r *Replica) serveRead(p *pendingRead, from ReplicaID, round uint64) bool {
	if p.id == 0 {
		return false
	}
	if p.round == 0 {
		p.round, p.index = round, r.log.commit
	}
	if !r.backed(func(f *follower) bool { return f.round >= p.round || f.id == from }) {
		if p.round > r.round {
			r.startRound()
		}
		return false
	}
	if from == r.id {
		r.reads.answer(p.id, p.index)
	} else {
		m := r.message(msgReadReply, from)
		m.round, m.index = uint64(p.id), p.index
		r.send(m)
	}
	*p = pendingRead{}
	return true
}

func (r *Replica) startRound() {
	r.round++
	for i := range r.leading.followers {
		f := &r.leading.followers[i]
		f.due = f.due || f.voter
	}
}
