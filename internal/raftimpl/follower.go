package raftimpl

// following is what a follower knows of the leader of its term. It is reset with each new term.
type following struct {
	heardAt int // the tick of the last append
	// matched is how far the log is known to equal this leader's. The commit index cannot stand in
	// for it, because ProveCommit may have committed an entry of a later leader.
	matched Index
	// acked is the last index that was acknowledged as being on disk.
	acked Index
	// answerDue says that the leader wants an answer, even if nothing new is on disk.
	answerDue bool
	// replicated is the leader's value of Replicated, as of its last append.
	replicated Index
}

// handleAppend is the receiving side of the paper's AppendEntries. It queues a rejection at once,
// but leaves an acknowledgement to the next Flush.
func (r *Replica) handleAppend(m Message) {
	f := &r.following
	if r.leader != m.From {
		r.becomeFollower()
		r.leader = m.From
		r.reads.retry()
	}
	r.resetElectionTimer()
	r.asleep = false
	r.election.deferred = campaignNone
	f.heardAt = r.now
	f.replicated = m.index
	f.answerDue = f.answerDue || m.urgent || m.round > r.round
	r.round = max(r.round, m.round)

	switch {
	case r.lacksState():
		// The answer carries this log's last committed entry. That lets the leader apply at least so
		// far, and then send a snapshot that this replica can use.
		r.rejectAppend(msgNeedSnapshot, Position{}, r.log.position(r.log.commit))
	case !r.matchesLeaderAt(m.position):
		hint, _ := r.log.lastWithin(m.position)
		r.rejectAppend(msgReject, hint, Position{})
	case r.appendFromLeader(m.entries):
		f.matched = max(f.matched, m.position.Index+Index(len(m.entries)))
		r.log.commit = max(r.log.commit, min(m.commit.Index, f.matched))
		r.ProveCommit(r.proof)
		r.asleep = m.sleep && m.position.Index == r.log.lastIndex() && r.isIdle() && r.isVoter(m.From)
	}
}

// matchesLeaderAt reports whether the log is known to hold the leader's entry p. An entry before the
// cut cannot be compared, but it matches if a later one has matched.
func (r *Replica) matchesLeaderAt(p Position) bool {
	if p.Index < r.log.cut.Index {
		return r.following.matched >= r.log.cut.Index
	}
	return r.log.has(p)
}

// appendFromLeader adds the leader's entries to the log, and truncates any that conflict with them.
// It returns false, and changes nothing, if that would replace a committed entry. Only a leader that
// is already deposed can ask for that.
func (r *Replica) appendFromLeader(entries []Entry) bool {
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

func (r *Replica) rejectAppend(kind messageKind, hint, commit Position) {
	m := r.message(kind, r.leader)
	m.position = hint
	m.commit = commit
	m.round = r.round
	r.following.answerDue = false
	r.send(m)
}

// acknowledge answers the leader if it asked for that, or if more of its entries have reached the
// disk. So a commit notice costs no answer, and a run of appends costs only one.
func (r *Replica) acknowledge(emit func(Message)) {
	f := &r.following
	durable := min(f.matched, r.log.stable)
	if r.leader == (ReplicaID{}) || !f.answerDue && durable <= f.acked {
		return
	}
	f.answerDue = false
	f.acked = durable
	m := r.message(msgAccept, r.leader)
	m.position.Index = f.matched
	m.index = durable
	m.round = r.round
	m.sleep = r.asleep
	emit(m)
}
