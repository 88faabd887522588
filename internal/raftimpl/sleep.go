package raftimpl

// A group with nothing to do sleeps: it stops its ticks and heartbeats. After idleHeartbeatsToSleep
// idle heartbeats, the leader offers to sleep. A follower that has everything falls asleep and says
// so, and the leader sleeps last. From then on the host watches whether nodes are alive, and reports
// changes through NodeDown and NodeUp.
const idleHeartbeatsToSleep = 2

// Asleep reports whether the replica needs no ticks.
func (r *Replica) Asleep() bool { return r.asleep }

// Wake resumes the ticks. A follower wakes its leader too, since it would otherwise take the
// leader's silence for a failure.
func (r *Replica) Wake() {
	switch {
	case r.role != roleLeader:
		if r.asleep {
			r.send(r.message(msgWake, r.leader))
		}
	case r.leading.idleHeartbeats > 0:
		r.leading.idleHeartbeats = 0
		for i := range r.leading.followers {
			r.leading.followers[i].asleep = false
		}
	}
	r.asleep = false
}

// NodeDown tells the replica that node has died or restarted. If the leader was there, the replica
// is free to vote at once, and campaigns soon. A group that may sleep picks its moment from a longer
// span, because thousands of them may have had their leader on that node.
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

// NodeUp tells the replica that node is back, or has restarted. A leader sends it a heartbeat, since
// its replica may lag, be missing, or know of a later term.
func (r *Replica) NodeUp(node NodeID) {
	if f := r.followerOn(node); f != nil {
		r.Wake()
		f.heartbeatDue = true
	}
}

func (r *Replica) handleWake(m Message) {
	if r.follower(m.From) != nil {
		r.NodeUp(m.From.Node)
	}
}

// isIdle reports whether the replica may sleep for its own part: its whole log is committed and on
// disk, and no read waits. So nothing that it waits for can need a retry.
func (r *Replica) isIdle() bool {
	last := r.log.lastIndex()
	return r.maySleep && r.log.commit == last && r.log.stable == last && !r.reads.busy()
}

func (r *Replica) offersSleep() bool { return r.leading.idleHeartbeats >= idleHeartbeatsToSleep }

// maybeSleep runs before each heartbeat, and reports whether the leader now sleeps.
func (r *Replica) maybeSleep() bool {
	idle, allAsleep := r.isIdle() && !r.Transferring() && r.quorumAgrees(r.replicatesTo), true
	for i := range r.leading.followers {
		if f := &r.leading.followers[i]; idle && r.replicatesTo(f) {
			idle = f.matchIndex == r.log.lastIndex() && !f.needsSnapshot && f.read.id == 0
			allAsleep = allAsleep && f.asleep
		}
	}
	if !idle {
		r.Wake()
		return false
	}
	r.asleep = r.offersSleep() && allAsleep
	r.leading.idleHeartbeats++
	return r.asleep
}
