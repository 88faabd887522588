package raftimpl

// Space is what a node says of its disk. Like Alive it is a hint, and safety
// never depends on it. The values are part of the peer protocol.
type Space byte

const (
	// SpaceAmple is that of a node that has room, or has said nothing.
	SpaceAmple Space = iota
	// SpaceReturning is short for now, but takes all data, because that frees more than it costs.
	SpaceReturning
	// SpaceShort takes entries, and leads only where the others have no quorum with room.
	SpaceShort
	// SpacePaused is short, and takes entries only where the others have no quorum without it. It still votes.
	SpacePaused
	// SpaceCatchingUp is paused only in the groups that may sleep.
	SpaceCatchingUp
)

// IsShort reports whether a node should be given no more to hold.
func (s Space) IsShort() bool { return s >= SpaceShort }

// IsPaused reports whether a node is sent no regions' data.
func (s Space) IsPaused() bool { return s >= SpacePaused }

func (r *Replica) isPaused(node NodeID) bool {
	s := r.config.Space(node)
	return s == SpacePaused || s == SpaceCatchingUp && r.maySleep
}

// helps reports whether a follower can be counted on for a commit. That its node
// is alive is not enough: it may not hear this leader, need a snapshot, or have a stalled disk.
func (r *Replica) helps(f *follower) bool {
	return r.config.Alive(f.id.Node) && !f.starved && r.now-min(f.heard, f.advanced) <= r.config.ElectionTicks
}

// withholds reports whether a follower is sent only heartbeats. The leader
// decides that, and not the follower, since only it knows who else helps.
func (r *Replica) withholds(f *follower) bool {
	standsIn := func(other *follower) bool { return r.helps(other) && !r.isPaused(other.id.Node) }
	return r.isPaused(f.id.Node) && (!f.voter || r.backed(standsIn))
}

// feeds reports whether a follower is alive, and is sent the entries and snapshots that it lacks.
func (r *Replica) feeds(f *follower) bool { return r.config.Alive(f.id.Node) && !r.withholds(f) }

// Feeds reports whether the replica leads, and may send a member a snapshot.
func (r *Replica) Feeds(id ReplicaID) bool {
	f := r.follower(id)
	return f != nil && r.feeds(f)
}

// TakesEntries reports whether the replica leads, and a member is itself or is sent entries as they come.
func (r *Replica) TakesEntries(id ReplicaID) bool {
	f := r.follower(id)
	return r.role == roleLeader && id == r.id || f != nil && r.feeds(f) && !f.starved
}

// leaveShortDisk hands over if this node is short and the voters with room make
// a quorum without it. Proposals wait during a handover, so the heir must be one
// that keeps up.
func (r *Replica) leaveShortDisk() {
	if !r.config.Space(r.id.Node).IsShort() || r.Transferring() {
		return
	}
	var heir *follower
	withRoom := 0
	for i := range r.leading.followers {
		f := &r.leading.followers[i]
		if !f.voter || !r.helps(f) || r.config.Space(f.id.Node).IsShort() {
			continue
		}
		if withRoom++; !f.probing && f.match >= r.log.commit && (heir == nil || f.heard > heir.heard) {
			heir = f
		}
	}
	if heir != nil && withRoom >= r.quorum() {
		r.TransferLeadership(heir.id.Node)
	}
}

// restWhilePaused takes the place of a campaign in a group that may sleep. Its
// leader sleeps without waiting for a paused follower, which would otherwise
// wake it after every election timeout. The node wakes all its replicas when
// its pause ends, as it does if a group has no quorum without it.
func (r *Replica) restWhilePaused() bool {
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
