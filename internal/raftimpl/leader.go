package raftimpl

import "slices"

// maxEntryBytes is the most data in one entry. A larger proposal becomes several fragments.
const maxEntryBytes = 1 << 20

// leading is the state of a leader. It is dropped when the replica stops leading.
type leading struct {
	followers []follower // every member but the leader
	// lastMembershipIndex is the index of the latest membership entry that may be unapplied.
	lastMembershipIndex Index
	// read is the leader's own request for a read index. Each follower has one too.
	read     pendingRead
	transfer transfer
	// idleHeartbeats counts the heartbeats in a row at which the group had nothing to do.
	idleHeartbeats int
	// synced is how far the leader's own disk had come at the tick syncedAt. Together they show for
	// how long that disk has been stalled.
	synced   Index
	syncedAt int
}

func (r *Replica) becomeLeader() {
	r.role = roleLeader
	r.leader = r.id
	r.election.votes = nil
	r.leading = &leading{lastMembershipIndex: r.log.lastMembershipIndex(r.log.lastIndex()), syncedAt: r.now}
	r.updateFollowers()
	r.appendOwn(EntryEmpty, nil)
	r.reads.retry()
}

// updateFollowers makes the leader's list of followers agree with the membership, and keeps what it
// knows of those that stay. If the leader itself is no longer a voter, it tells another to campaign,
// and steps down.
func (r *Replica) updateFollowers() {
	r.Wake()
	var followers []follower
	for _, id := range slices.Concat(r.members.Voters, r.members.Learners) {
		if id == r.id {
			continue
		}
		f := follower{id: id, nextIndex: r.log.lastIndex() + 1, heardAt: r.now, advancedAt: r.now, heartbeatDue: true}
		if known := r.follower(id); known != nil {
			f = *known
		}
		f.voter = r.isVoter(id)
		followers = append(followers, f)
	}
	// A member that will hear no more from this leader gets one last append, which tells it that the
	// change committed.
	stays := r.isVoter(r.id)
	for i := range r.leading.followers {
		f := &r.leading.followers[i]
		if !stays || !r.isVoter(f.id) && !slices.Contains(r.members.Learners, f.id) {
			r.send(r.appendMessage(f))
		}
	}
	r.leading.followers = followers
	if !stays {
		if transferee := r.transferee(0); transferee != nil {
			r.send(r.message(msgTimeoutNow, transferee.id))
		}
		r.becomeFollower()
		return
	}
	if !r.isVoter(r.leading.transfer.to) {
		r.leading.transfer = transfer{}
	}
	r.advanceCommit()
}

// follower returns the leader's record of another member. It returns nil if there is no such member,
// or the replica does not lead.
func (r *Replica) follower(id ReplicaID) *follower {
	if r.role != roleLeader {
		return nil
	}
	for i := range r.leading.followers {
		if f := &r.leading.followers[i]; f.id == id {
			return f
		}
	}
	return nil
}

// quorumAgrees reports whether the leader and the voters for which agrees holds make a quorum.
func (r *Replica) quorumAgrees(agrees func(*follower) bool) bool {
	n := 1
	for i := range r.leading.followers {
		if f := &r.leading.followers[i]; f.voter && agrees(f) {
			n++
		}
	}
	return n >= r.quorum()
}

// Propose appends data to the leader's log, as several fragments if it is large, and returns the
// position of the last entry. The log keeps data, so the caller must not change it.
func (r *Replica) Propose(data []byte) (Position, error) {
	if r.role != roleLeader || r.Transferring() {
		return Position{}, ErrNotLeader
	}
	return r.appendOwn(EntryCommand, data), nil
}

// ProposeMembership is Propose for an entry that may change the members. It fails while the log
// holds an earlier one that is not applied.
func (r *Replica) ProposeMembership(data []byte) (Position, error) {
	if r.role != roleLeader || r.Transferring() {
		return Position{}, ErrNotLeader
	}
	if r.leading.lastMembershipIndex > r.log.applied {
		return Position{}, errChangePending
	}
	p := r.appendOwn(EntryMembership, data)
	r.leading.lastMembershipIndex = p.Index
	return p, nil
}

func (r *Replica) appendOwn(kind EntryKind, data []byte) Position {
	r.Wake()
	for {
		e := Entry{Position: Position{r.log.lastIndex() + 1, r.term}, Kind: kind, Data: data}
		if len(data) <= maxEntryBytes {
			r.log.append(e)
			return e.Position
		}
		e.Kind = EntryFragment
		e.Data = data[:maxEntryBytes:maxEntryBytes]
		data = data[maxEntryBytes:]
		r.log.append(e)
	}
}

// advanceCommit commits what a quorum has on disk. The leader counts only what its own disk has,
// like any other voter. That is why it may send entries before it has synced them.
func (r *Replica) advanceCommit() {
	matches := append(make([]Index, 0, 8), r.log.stable)
	for i := range r.leading.followers {
		if f := &r.leading.followers[i]; f.voter {
			matches = append(matches, f.matchIndex)
		}
	}
	slices.Sort(matches)
	// An entry of an earlier term can be replaced even after it has reached a quorum (figure 8 of
	// the paper). It commits only along with a later entry of this term.
	if i := matches[len(matches)-r.quorum()]; i > r.log.commit && r.log.position(i).Term == r.term {
		r.log.commit = i
	}
}

// heartbeat does the leader's periodic work. First of all it steps down if it has not heard from a
// quorum for an election timeout, which is known as check-quorum.
func (r *Replica) heartbeat() {
	if !r.quorumAgrees(func(f *follower) bool { return r.now-f.heardAt <= r.config.ElectionTicks }) {
		r.becomeFollower()
		return
	}
	for i := range r.leading.followers {
		if f := &r.leading.followers[i]; f.matchIndex == r.log.lastIndex() {
			f.advancedAt = r.now
		}
	}
	r.tickTransfer()
	r.transferIfDiskStalled()
	r.transferIfShort()
	if r.maybeSleep() {
		return
	}
	for i := range r.leading.followers {
		r.leading.followers[i].heartbeatDue = true
	}
}

// transferIfDiskStalled transfers leadership if the leader's disk has taken nothing for an election
// timeout, while the others have committed entries that it lacks. The leader cannot apply those. If
// all disks are slow then nothing commits, and it stays, since another leader would do no better.
func (r *Replica) transferIfDiskStalled() {
	switch l := r.leading; {
	case r.log.stable != l.synced || r.log.stable >= r.log.commit:
		l.synced = r.log.stable
		l.syncedAt = r.now
	case r.now-l.syncedAt >= r.config.ElectionTicks && !r.Transferring():
		r.TransferLeadership(0)
	}
}

// Match returns how much of the log a member is known to have on disk. Only the leader knows that,
// and any other replica returns zero.
func (r *Replica) Match(id ReplicaID) Index {
	if f := r.follower(id); f != nil {
		return f.matchIndex
	}
	if r.role == roleLeader && id == r.id {
		return r.log.stable
	}
	return 0
}

// Replicated returns how much of the log is on the disk of every member that is alive and not
// paused. No such member will need those entries again, so they may be cut. It is a hint, and is
// zero in a group that never sleeps.
func (r *Replica) Replicated() Index {
	if !r.maySleep {
		return 0
	}
	if r.role != roleLeader {
		return r.following.replicated
	}
	least := r.log.stable
	for i := range r.leading.followers {
		if f := &r.leading.followers[i]; f.matchIndex < least && r.replicatesTo(f) {
			least = f.matchIndex
		}
	}
	return least
}

// FollowersNeedingSnapshot lists the followers that the leader's log cannot bring up to date. It is
// empty on any other replica.
func (r *Replica) FollowersNeedingSnapshot() (ids []ReplicaID) {
	if r.role != roleLeader {
		return nil
	}
	for i := range r.leading.followers {
		if f := &r.leading.followers[i]; f.needsSnapshot {
			ids = append(ids, f.id)
		}
	}
	return ids
}
