package raftimpl

// transfer is a handover of leadership in progress.
type transfer struct {
	to       ReplicaID // zero if there is none
	deadline int
	told     bool // since the last heartbeat
}

// Transferring reports whether the replica leads, but is handing over.
func (r *Replica) Transferring() bool {
	return r.role == roleLeader && r.leading.transfer.to != ReplicaID{}
}

// TransferLeadership hands over to the voter on node, or with zero to the live
// voter that has the most entries. It does nothing if there is no such voter or
// the replica does not lead, and gives up after an election timeout.
func (r *Replica) TransferLeadership(node NodeID) {
	if r.role != roleLeader {
		return
	}
	if f := r.heir(node); f != nil && f.id != r.leading.transfer.to {
		r.Wake()
		r.leading.transfer = transfer{to: f.id, deadline: r.now + r.config.ElectionTicks}
	}
}

func (r *Replica) heir(node NodeID) (best *follower) {
	for i := range r.leading.followers {
		f := &r.leading.followers[i]
		eligible := f.id.Node == node || node == 0 && !f.starved && r.config.Alive(f.id.Node)
		if !f.voter || !eligible || r.withholds(f) {
			continue
		}
		// One that is being probed may have died too recently for Alive to know.
		if best == nil || best.probing && !f.probing || best.probing == f.probing && f.match > best.match {
			best = f
		}
	}
	return best
}

func (r *Replica) tickTransfer() {
	t := &r.leading.transfer
	t.told = false
	if r.now >= t.deadline {
		*t = transfer{}
	}
}

func (r *Replica) maybeHandOver(f *follower, emit func(Message)) {
	if t := &r.leading.transfer; t.to == f.id && !t.told && f.match == r.log.lastIndex() {
		t.told = true
		emit(r.message(msgTimeoutNow, f.id))
	}
}
