package host

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// sendStage is how far an outgoing snapshot has come.
type sendStage byte

const (
	// stageQueued waits for a slot, or for the pause after a failed attempt to end.
	stageQueued sendStage = iota
	// stageOpening has a slot, and waits for the machine to be idle.
	stageOpening
	// stageOffered waits for the receiver to accept.
	stageOffered
	// stageStreaming sends the chunks.
	stageStreaming
	// stageCatchingUp follows the installation. It only keeps the leader from cutting the entries
	// after the snapshot. Without it, a follower of a busy group would need the next snapshot at
	// once.
	stageCatchingUp
)

// maxBackoffTimeouts bounds the pause after a failed attempt, in election timeouts.
const maxBackoffTimeouts = 4

// senders limits the snapshots that a node sends at once, and queues the others.
type senders struct {
	host     *Host
	queue    []*sender
	active   []*attempt // each holds a slot until its source is closed
	attempts uint64
}

// sender gets a snapshot to one follower, in as many attempts as that takes. It lasts until the
// follower has caught up or needs none any more, or until the leadership ends.
type sender struct {
	group *Group
	to    raftimpl.ReplicaID
	term  raftimpl.Term
	stage sendStage
	// at is the state that the snapshot holds. It is set from stageOffered on.
	at Progress
	// attempt is set from stageOpening through stageStreaming.
	attempt *attempt

	// backoff is the last pause between attempts, in ticks. notBefore is the tick before which no
	// new attempt starts.
	backoff, notBefore int
}

// serveSenders keeps one sender for each follower that needs a snapshot.
func (g *Group) serveSenders() {
	needy := g.replica.FollowersNeedingSnapshot()
	for _, s := range slices.Clone(g.senders) {
		needed := slices.Contains(needy, s.to)
		switch {
		case g.stopped:
			return
		case !g.leads() || g.replica.Term() != s.term || !g.replica.ReplicatesTo(s.to):
			s.end()
		case s.stage == stageCatchingUp:
			// The follower may seem to need a snapshot only because an answer from before the
			// installation arrived late. So that is believed only after an election timeout.
			if needed && g.host.ticks >= s.notBefore {
				s.end()
			}
		case !needed && s.stage == stageStreaming:
			s.finish()
		case !needed:
			s.end()
		case s.stage == stageOpening && !g.machineBusy():
			s.attempt.open()
		}
	}
	for _, id := range needy {
		if !g.stopped && g.replica.ReplicatesTo(id) && g.sender(id) == nil {
			s := &sender{group: g, to: id, term: g.replica.Term()}
			g.senders = append(g.senders, s)
			g.host.senders.enqueue(s)
		}
	}
}

func (g *Group) sender(to raftimpl.ReplicaID) *sender {
	for _, s := range g.senders {
		if s.to == to {
			return s
		}
	}
	return nil
}

// enqueue queues a sender for a slot. A group that never sleeps goes ahead of the others, of which
// there may be thousands.
func (ss *senders) enqueue(s *sender) {
	s.stage = stageQueued
	if s.group.maySleep {
		ss.queue = append(ss.queue, s)
	} else {
		ss.queue = slices.Insert(ss.queue, 0, s)
	}
	ss.admit()
}

func (ss *senders) admit() {
	for len(ss.active) < maxTransfers {
		i := slices.IndexFunc(ss.queue, func(s *sender) bool { return ss.host.ticks >= s.notBefore })
		if i < 0 {
			return
		}
		s := ss.queue[i]
		ss.queue = slices.Delete(ss.queue, i, i+1)
		ss.attempts++
		s.stage = stageOpening
		s.attempt = &attempt{sender: s, id: transferID{s.term, ss.attempts}, heard: ss.host.ticks}
		ss.active = append(ss.active, s.attempt)
		s.group.markChanged()
	}
}

func (ss *senders) tick() {
	for _, a := range slices.Clone(ss.active) {
		if !a.over {
			a.tick()
		}
	}
	ss.admit()
}

func (ss *senders) close() {
	for _, a := range ss.active {
		if a.source != nil {
			a.source.Close()
		}
	}
	ss.active = nil
}

func (ss *senders) handle(g *Group, p *packet) {
	if g != nil {
		if s := g.sender(p.from); s != nil && s.attempt != nil && s.attempt.id == p.transfer && s.stage != stageOpening {
			s.attempt.handle(p)
			return
		}
	}
	if p.kind < packetRefuse {
		ss.host.sendPacket(p.reply(packetCancel))
	}
}

func (s *sender) dropAttempt() {
	if s.attempt != nil {
		s.attempt.end()
		s.attempt = nil
	}
}

func (s *sender) end() {
	ss := &s.group.host.senders
	if s.stage == stageQueued {
		ss.queue = without(ss.queue, s)
	}
	s.dropAttempt()
	s.group.senders = without(s.group.senders, s)
}

func (s *sender) finish() {
	h := s.group.host
	s.dropAttempt()
	s.stage = stageCatchingUp
	s.notBefore = h.ticks + h.core.ElectionTicks
}

func (s *sender) retry() {
	h := s.group.host
	s.dropAttempt()
	s.backoff = min(max(2*s.backoff, heartbeatTicks), maxBackoffTimeouts*h.core.ElectionTicks)
	s.notBefore = h.ticks + s.backoff
	h.senders.enqueue(s)
}

func without[T comparable](list []T, unwanted T) []T {
	return slices.DeleteFunc(list, func(v T) bool { return v == unwanted })
}
