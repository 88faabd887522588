package raftimpl

import "slices"

// The bounds of one append, and of those that a follower has not yet synced.
const (
	maxMessageBytes   = 1 << 20
	maxMessageEntries = maxMessageBytes / entryOverhead
	maxFlightMessages = 256
	maxFlightBytes    = 8 << 20
)

// follower is a leader's view of another member.
type follower struct {
	id    ReplicaID
	match Index // on its disk
	next  Index // to be sent
	// flights holds the last index of each unacknowledged append.
	flights []Index
	commit  Index // the last commit index that it was sent and could use
	round   uint64
	heard   int // the tick of its last answer
	// advanced is the tick at which it last synced more of the log, or was seen to have all of it.
	advanced int
	read     pendingRead

	voter bool
	// probing means that next is a guess. No entries go out until an answer confirms it.
	probing bool
	// starved means that it needs a snapshot. Probes go on meanwhile, so this
	// ends by itself, wherever the follower gets its state from.
	starved bool
	due     bool // a message that asks for an answer
	asleep  bool
}

func (f *follower) probe() {
	f.probing, f.flights, f.due = true, nil, true
}

// previous is the entry that the next append to f follows.
func (r *Replica) previous(f *follower) Index { return max(f.next-1, r.log.cut.Index) }

// appendMessage returns an append without entries.
func (r *Replica) appendMessage(f *follower) Message {
	m := r.message(msgAppend, f.id)
	m.position, m.commit.Index, m.index = r.log.position(r.previous(f)), r.log.commit, r.Replicated()
	m.round, m.urgent, m.sleep = r.round, f.due, r.offersSleep()
	return m
}

func (r *Replica) hasRoom(f *follower) bool {
	if len(f.flights) == 0 {
		return true
	}
	// The oldest append is left out, so that no more than its end need be kept.
	oldest := max(f.flights[0], r.log.cut.Index)
	return len(f.flights) < maxFlightMessages && r.log.end(f.next-1)-r.log.end(oldest) < maxFlightBytes
}

// replicate sends f the entries that it has room for. A heartbeat or a new
// commit index rides on them, or else goes alone.
func (r *Replica) replicate(f *follower, emit func(Message)) {
	l := &r.log
	if !f.probing && f.next <= l.cut.Index {
		f.probe()
	}
	for {
		hasEntries := !f.probing && f.next <= l.lastIndex() && r.hasRoom(f) && !r.withholds(f)
		hasNews := !f.probing && min(l.commit, f.next-1) > f.commit
		if !hasEntries && !hasNews && !f.due {
			break
		}
		m := r.appendMessage(f)
		if hasEntries {
			last := l.batchEnd(f.next-1, l.lastIndex(), maxMessageBytes)
			m.entries = l.between(f.next-1, last)
			f.next, f.flights = last+1, append(f.flights, last)
		}
		f.commit, f.due = min(l.commit, f.next-1), false
		emit(m)
	}
	r.maybeHandOver(f, emit)
}

// handleFollower reports whether the message came from a member to its leader.
func (r *Replica) handleFollower(m Message) bool {
	f := r.follower(m.From)
	if f == nil {
		return false
	}
	f.heard = r.now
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
		f.probing, f.flights, f.starved = true, nil, true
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
	if received >= r.previous(f) {
		f.next, f.probing, f.starved = received+1, false, false
	}
	if durable > f.match {
		f.match, f.advanced = durable, r.now
		landed, _ := slices.BinarySearch(f.flights, durable+1)
		f.flights = slices.Delete(f.flights, 0, landed)
		r.advanceCommit()
	}
}

// handleReject moves next by the follower's hint. Each side skips the terms that
// the other cannot have, so the search takes a round per term at most. The hint
// leads forward if the follower has cut its log beyond the probe.
func (r *Replica) handleReject(f *follower, hint Position) {
	if hint.Index < f.match {
		return // overtaken by an acknowledgement
	}
	guess, inLog := r.log.lastWithin(hint)
	repeated := f.probing && guess.Index == r.previous(f)
	f.next, f.starved, f.commit = guess.Index+1, !inLog, 0
	if !repeated {
		f.probe()
	}
}

// Unreachable says that messages to node may have been lost.
func (r *Replica) Unreachable(node NodeID) {
	if r.leader.Node == node {
		r.reads.retry()
	}
	// A probe is not repeated here, since its loss would cause the next.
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
