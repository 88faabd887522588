package raftimpl

import "slices"

// These bound one append, and the appends that a follower has not yet acknowledged as synced.
const (
	maxMessageBytes     = 1 << 20
	maxMessageEntries   = maxMessageBytes / entryOverhead
	maxInflightMessages = 256
	maxInflightBytes    = 8 << 20
)

// follower is a leader's record of another member, whether that is a voter or a learner.
//
// Normally the leader streams entries to it without waiting for answers. After a rejection or a loss
// it probes instead: it sends empty appends until it knows where the two logs meet.
type follower struct {
	id ReplicaID
	// matchIndex is how much of the leader's log is known to be on the follower's disk.
	matchIndex Index
	// nextIndex is the next entry to send.
	nextIndex Index
	// inflight holds the last index of each unacknowledged append.
	inflight []Index
	// commit is the last commit index that the follower was sent, limited to the entries that it was sent.
	commit Index
	// round is the latest read round that it has echoed.
	round   uint64
	heardAt int // the tick of its last answer
	// advancedAt is the tick at which it last synced more of the log, or was seen to have all of it.
	advancedAt int
	read       pendingRead

	voter bool
	// probing says that nextIndex is a guess. No entries are sent until an answer confirms it.
	probing bool
	// needsSnapshot says that the log cannot bring the follower up to date. Probes go on meanwhile,
	// so this ends by itself wherever the follower gets its state from.
	needsSnapshot bool
	// heartbeatDue says that the next Flush must send an append that asks for an answer, with or without entries.
	heartbeatDue bool
	// asleep says that the follower has the whole log, and has taken the offer to sleep.
	asleep bool
}

func (f *follower) probe() {
	f.probing = true
	f.inflight = nil
	f.heartbeatDue = true
}

// prevIndex is the paper's prevLogIndex: the entry that the next append to f follows.
func (r *Replica) prevIndex(f *follower) Index { return max(f.nextIndex-1, r.log.cut.Index) }

// appendMessage returns an append without entries.
func (r *Replica) appendMessage(f *follower) Message {
	m := r.message(msgAppend, f.id)
	m.position = r.log.position(r.prevIndex(f))
	m.commit.Index = r.log.commit
	m.index = r.Replicated()
	m.round = r.round
	m.urgent = f.heartbeatDue
	m.sleep = r.offersSleep()
	return m
}

// canSendMore reports whether the appends in flight to f are within their bounds.
func (r *Replica) canSendMore(f *follower) bool {
	if len(f.inflight) == 0 {
		return true
	}
	// inflight holds only where each append ends, so the bytes of the oldest are not counted.
	oldest := max(f.inflight[0], r.log.cut.Index)
	return len(f.inflight) < maxInflightMessages && r.log.end(f.nextIndex-1)-r.log.end(oldest) < maxInflightBytes
}

// replicate sends f the entries that it lacks, as far as the bounds allow. A heartbeat or a new
// commit index travels with those entries, or in an empty append if there are none.
func (r *Replica) replicate(f *follower, emit func(Message)) {
	l := &r.log
	if !f.probing && f.nextIndex <= l.cut.Index {
		f.probe()
	}
	for {
		hasEntries := !f.probing && f.nextIndex <= l.lastIndex() && r.canSendMore(f) && !r.withholdsEntries(f)
		hasNewCommit := !f.probing && min(l.commit, f.nextIndex-1) > f.commit
		if !hasEntries && !hasNewCommit && !f.heartbeatDue {
			break
		}
		m := r.appendMessage(f)
		if hasEntries {
			last := l.batchEnd(f.nextIndex-1, l.lastIndex(), maxMessageBytes)
			m.entries = l.between(f.nextIndex-1, last)
			f.nextIndex = last + 1
			f.inflight = append(f.inflight, last)
		}
		f.commit = min(l.commit, f.nextIndex-1)
		f.heartbeatDue = false
		emit(m)
	}
	r.maybeSendTimeoutNow(f, emit)
}

// handleFromFollower handles an answer to an append, or a request for a read index. It returns
// false, and does nothing, unless this replica leads and the sender is a member.
func (r *Replica) handleFromFollower(m Message) bool {
	f := r.follower(m.From)
	if f == nil {
		return false
	}
	f.heardAt = r.now
	if m.kind == msgRead {
		f.read.request(ReadID(m.round))
		return true
	}
	f.round = max(f.round, min(m.round, r.round))
	switch m.kind {
	case msgAccept:
		r.handleAccept(f, m)
	case msgReject:
		r.handleReject(f, m.position)
	case msgNeedSnapshot:
		f.probing = true
		f.inflight = nil
		f.needsSnapshot = true
	}
	return true
}

func (r *Replica) handleAccept(f *follower, m Message) {
	received, durable := m.position.Index, m.index
	if received > r.log.lastIndex() || durable > received {
		return
	}
	if r.asleep && !m.sleep {
		r.Wake()
	}
	f.asleep = m.sleep && durable == r.log.lastIndex()
	if received >= r.prevIndex(f) {
		f.nextIndex = received + 1
		f.probing = false
		f.needsSnapshot = false
	}
	if durable > f.matchIndex {
		f.matchIndex = durable
		f.advancedAt = r.now
		acknowledged, _ := slices.BinarySearch(f.inflight, durable+1)
		f.inflight = slices.Delete(f.inflight, 0, acknowledged)
		r.advanceCommit()
	}
}

// handleReject moves nextIndex according to the follower's hint, and probes there. Each side skips
// the terms that the other cannot have, so the search takes at most one round trip for each term.
// The hint can also lead forward, if the follower has cut its log beyond the probe.
func (r *Replica) handleReject(f *follower, hint Position) {
	if hint.Index < f.matchIndex {
		return // A later acknowledgement has overtaken this rejection.
	}
	guess, inLog := r.log.lastWithin(hint)
	repeated := f.probing && guess.Index == r.prevIndex(f)
	f.nextIndex = guess.Index + 1
	f.needsSnapshot = !inLog
	f.commit = 0
	if !repeated {
		f.probe()
	}
}

// Unreachable tells the replica that messages to or from node may have been lost, so that it repeats
// them without waiting for a tick.
func (r *Replica) Unreachable(node NodeID) {
	if r.leader.Node == node {
		r.reads.retry()
	}
	// A follower that is being probed waits for the next heartbeat. Otherwise each lost probe would
	// cause another at once.
	if f := r.followerOn(node); f != nil && !f.probing {
		f.probe()
	}
}

func (r *Replica) followerOn(node NodeID) *follower {
	for _, ids := range [][]ReplicaID{r.members.Voters, r.members.Learners} {
		for _, id := range ids {
			if id.Node == node {
				return r.follower(id)
			}
		}
	}
	return nil
}
