package raftimpl

// A group with nothing to do stops its ticks. After idleBeatsToSleep idle
// heartbeats the leader offers to sleep. A follower that has everything sleeps
// and says so, and the leader sleeps last. From then on the liveness of nodes
// stands in for heartbeats, through NodeDown and NodeUp.
const idleBeatsToSleep = 2

// Asleep reports whether the replica needs no ticks.
func (r *Replica) Asleep() bool { return r.asleep }

// Wake resumes the ticks. A follower wakes its leader too, or it would take
// the silence for a failure.
func (r *Replica) Wake() {
	switch {
	case r.role != roleLeader:
		if r.asleep {
			r.send(r.message(msgPoke, r.leader))
		}
	case r.leading.idleBeats > 0:
		r.leading.idleBeats = 0
		for i := range r.leading.followers {
			r.leading.followers[i].asleep = false
		}
	}
	r.asleep = false
}

// NodeDown says that node died or restarted. If the leader was there, the
// replica is free to vote at once, and campaigns soon. Groups that may sleep
// spread that out, because thousands may have had their leader there.
func (r *Replica) NodeDown(node NodeID) {
	if r.role == roleFollower && r.leader.Node == node {
		r.becomeFollower()
		spread := r.config.HeartbeatTicks
		if r.maySleep {
			spread = r.config.ElectionTicks
		}
		r.campaignWithin(1 + r.config.Rand.IntN(spread/2+1))
	}
}

// NodeUp says that node is back, or has restarted. Its replica may lag, be
// missing, or know of a later term.
func (r *Replica) NodeUp(node NodeID) {
	if f := r.followerOn(node); f != nil {
		r.Wake()
		f.due = true
	}
}

func (r *Replica) handlePoke(m Message) {
	if r.follower(m.From) != nil {
		r.NodeUp(m.From.Node)
	}
}

// settled reports whether the replica waits for nothing that may need a retry.
func (r *Replica) settled() bool {
	last := r.log.lastIndex()
	return r.maySleep && r.log.commit == last && r.log.stable == last && !r.reads.busy()
}

func (r *Replica) offersSleep() bool { return r.leading.idleBeats >= idleBeatsToSleep }

// maybeSleep runs before each heartbeat, and reports whether the leader now sleeps.
func (r *Replica) maybeSleep() bool {
	idle, allAsleep := r.settled() && !r.Transferring() && r.backed(r.feeds), true
	for i := range r.leading.followers {
		if f := &r.leading.followers[i]; idle && r.feeds(f) {
			idle = f.match == r.log.lastIndex() && !f.starved && f.read.id == 0
			allAsleep = allAsleep && f.asleep
		}
	}
	if !idle {
		r.Wake()
		return false
	}
	r.asleep = r.offersSleep() && allAsleep
	r.leading.idleBeats++
	return r.asleep
}
