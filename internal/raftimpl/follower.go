package raftimpl

// following is what a replica knows of its term's leader.
type following struct {
	heard int // the tick of the last append
	// matched is how far the log is known to equal the leader's. The commit
	// index says nothing about that: a proof may be newer than this leader.
	matched Index
	acked   Index
	owed    bool // an answer is due, even with nothing new on disk
	// replicated is the leader's Replicated.
	replicated Index
}

func (r *Replica) handleAppend(m Message) {
	f := &r.following
	if r.leader != m.From {
		r.becomeFollower()
		r.leader = m.From
		r.reads.retry()
	}
	r.resetElectionTimer()
	r.asleep, r.election.urge = false, urgeNone
	f.heard, f.replicated = r.now, m.index
	f.owed = f.owed || m.urgent || m.round > r.round
	r.round = max(r.round, m.round)

	switch {
	case r.lacksState():
		// The proof lets the leader apply far enough for a snapshot that fits this log.
		r.decline(msgNeedSnapshot, Position{}, r.log.position(r.log.commit))
	case !r.continues(m.position):
		hint, _ := r.log.lastWithin(m.position)
		r.decline(msgReject, hint, Position{})
	case r.merge(m.entries):
		f.matched = max(f.matched, m.position.Index+Index(len(m.entries)))
		r.log.commit = max(r.log.commit, min(m.commit.Index, f.matched))
		r.ProveCommit(r.proof)
		r.asleep = m.sleep && m.position.Index == r.log.lastIndex() && r.settled() && r.isVoter(m.From)
	}
}

// continues reports whether the log is known to hold the leader's entry p.
func (r *Replica) continues(p Position) bool {
	if p.Index < r.log.cut.Index {
		return r.following.matched >= r.log.cut.Index
	}
	return r.log.has(p)
}

// merge adds the leader's entries, in place of any that conflict. It refuses to
// replace a committed one, which only a leader that is already deposed can ask.
func (r *Replica) merge(entries []Entry) bool {
	for i, e := range entries {
		if e.Index <= r.following.matched || r.log.has(e.Position) {
			continue
		}
		if e.Index <= r.log.commit {
			return false
		}
		r.log.truncate(e.Index - 1)
		r.log.append(entries[i:]...)
		break
	}
	return true
}

func (r *Replica) decline(kind messageKind, hint, commit Position) {
	m := r.message(kind, r.leader)
	m.position, m.commit, m.round = hint, commit, r.round
	r.following.owed = false
	r.send(m)
}

// acknowledge answers when asked to, or when more entries have reached the
// disk. So a commit notice costs no answer, and a run of appends only one.
func (r *Replica) acknowledge(emit func(Message)) {
	f := &r.following
	durable := min(f.matched, r.log.stable)
	if r.leader == (ReplicaID{}) || !f.owed && durable <= f.acked {
		return
	}
	f.owed, f.acked = false, durable
	m := r.message(msgAccept, r.leader)
	m.position.Index, m.index, m.round, m.sleep = f.matched, durable, r.round, r.asleep
	emit(m)
}
