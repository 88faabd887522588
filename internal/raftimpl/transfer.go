package raftimpl

// transfer is a leadership transfer in progress. The leader takes no proposals, waits until the
// transferee has its whole log on disk, and then sends it msgTimeoutNow.
type transfer struct {
	to ReplicaID // zero if there is none
	// deadline is the tick at which the leader gives up.
	deadline int
	// sentTimeoutNow is cleared at each heartbeat, so that a lost msgTimeoutNow is repeated.
	sentTimeoutNow bool
}

// Transferring reports whether the replica leads, but is transferring its leadership.
func (r *Replica) Transferring() bool {
	return r.role == roleLeader && r.leading.transfer.to != ReplicaID{}
}

// TransferLeadership starts a transfer to the voter on node. If node is zero, it picks the live
// voter that has the most entries. It does nothing if there is no such voter or the replica does not
// lead, and gives up after an election timeout.
func (r *Replica) TransferLeadership(node NodeID) {
	if r.role != roleLeader {
		return
	}
	if f := r.transferee(node); f != nil && f.id != r.leading.transfer.to {
		r.Wake()
		r.leading.transfer = transfer{to: f.id, deadline: r.now + r.config.ElectionTicks}
	}
}

// transferee returns the voter on node, or the best one if node is zero. It returns nil if none can take over.
func (r *Replica) transferee(node NodeID) (best *follower) {
	for i := range r.leading.followers {
		f := &r.leading.followers[i]
		eligible := f.id.Node == node || node == 0 && !f.needsSnapshot && r.config.Alive(f.id.Node)
		if !f.voter || !eligible || r.withholdsEntries(f) {
			continue
		}
		// Prefer a follower that is not being probed. One that is may have died too recently for Alive to know.
		if best == nil || best.probing && !f.probing || best.probing == f.probing && f.matchIndex > best.matchIndex {
			best = f
		}
	}
	return best
}

func (r *Replica) tickTransfer() {
	t := &r.leading.transfer
	t.sentTimeoutNow = false
	if r.now >= t.deadline {
		*t = transfer{}
	}
}

func (r *Replica) maybeSendTimeoutNow(f *follower, emit func(Message)) {
	if t := &r.leading.transfer; t.to == f.id && !t.sentTimeoutNow && f.matchIndex == r.log.lastIndex() {
		t.sentTimeoutNow = true
		emit(r.message(msgTimeoutNow, f.id))
	}
}
