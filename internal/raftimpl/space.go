package raftimpl

// Space is what a node says about the room on its disk. It is a hint, and safety never depends on
// it. The values are part of the peer protocol.
type Space byte

const (
	// SpaceAmple means that the node has room, or has said nothing.
	SpaceAmple Space = iota
	// SpaceReturning means that the node lacks room for now, but expects to regain it. Raft treats
	// it like a node with room.
	SpaceReturning
	// SpaceShort means that the node lacks room. It still takes entries, but gives up leading
	// wherever the voters with room make a quorum.
	SpaceShort
	// SpacePaused means that the node is short, and is sent entries only in groups that have no
	// quorum without it. It still votes and confirms reads.
	SpacePaused
	// SpaceCatchingUp is SpacePaused for the groups that may sleep, and SpaceShort for the others.
	SpaceCatchingUp
)

// IsShort reports whether the node should be given no more replicas to hold.
func (s Space) IsShort() bool { return s >= SpaceShort }

// IsPaused reports whether the node is paused at least in the groups that may sleep, which are the regions.
func (s Space) IsPaused() bool { return s >= SpacePaused }

func (r *Replica) isPaused(node NodeID) bool {
	s := r.config.Space(node)
	return s == SpacePaused || s == SpaceCatchingUp && r.maySleep
}

// keepsUp reports whether a follower can be counted on for a commit. It is not enough that its node
// is alive: it may not hear this leader, need a snapshot, or have a stalled disk.
func (r *Replica) keepsUp(f *follower) bool {
	return r.config.Alive(f.id.Node) && !f.needsSnapshot && r.now-min(f.heardAt, f.advancedAt) <= r.config.ElectionTicks
}

// withholdsEntries reports whether a follower is sent only heartbeats, because its node is paused
// and the group can commit without it. The leader decides that, and not the follower, since only the
// leader knows which others keep up.
func (r *Replica) withholdsEntries(f *follower) bool {
	canReplace := func(other *follower) bool { return r.keepsUp(other) && !r.isPaused(other.id.Node) }
	return r.isPaused(f.id.Node) && (!f.voter || r.quorumAgrees(canReplace))
}

// replicatesTo reports whether a follower is alive, and is to be sent the entries or the snapshot that it lacks.
func (r *Replica) replicatesTo(f *follower) bool {
	return r.config.Alive(f.id.Node) && !r.withholdsEntries(f)
}

// ReplicatesTo reports whether this replica leads, and id is another member that is alive and is not
// being passed over for a pause. Only such a member may be sent a snapshot.
func (r *Replica) ReplicatesTo(id ReplicaID) bool {
	f := r.follower(id)
	return f != nil && r.replicatesTo(f)
}

// TakesEntries reports whether this replica leads, and the member id gets new entries as they are
// proposed. That is true of the leader itself.
func (r *Replica) TakesEntries(id ReplicaID) bool {
	f := r.follower(id)
	return r.role == roleLeader && id == r.id || f != nil && r.replicatesTo(f) && !f.needsSnapshot
}

// transferIfShort transfers leadership if this node is short of space, and the voters with room make
// a quorum without it. Proposals are refused during a transfer, so it picks a voter that already has
// all that is committed.
func (r *Replica) transferIfShort() {
	if !r.config.Space(r.id.Node).IsShort() || r.Transferring() {
		return
	}
	var transferee *follower
	withRoom := 0
	for i := range r.leading.followers {
		f := &r.leading.followers[i]
		if !f.voter || !r.keepsUp(f) || r.config.Space(f.id.Node).IsShort() {
			continue
		}
		withRoom++
		if !f.probing && f.matchIndex >= r.log.commit && (transferee == nil || f.heardAt > transferee.heardAt) {
			transferee = f
		}
	}
	if transferee != nil && withRoom >= r.quorum() {
		r.TransferLeadership(transferee.id.Node)
	}
}

// sleepIfPaused puts a replica on a paused node to sleep when its election timer runs out, and
// reports whether it did. It applies only to groups that may sleep. Their leader sleeps without
// waiting for a paused follower, whose campaigns would otherwise wake the group after every election
// timeout.
//
// The pause ends if some group has no quorum without this node, and the host then
// wakes all its replicas.
func (r *Replica) sleepIfPaused() bool {
	if !r.maySleep || !r.isPaused(r.id.Node) {
		return false
	}
	if r.role != roleFollower {
		r.becomeFollower()
	}
	r.resetElectionTimer()
	r.asleep = true
	return true
}
