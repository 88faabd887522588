package raftimpl

import "slices"

// maxEntryBytes is the size of the pieces into which a proposal is cut.
const maxEntryBytes = 1 << 20

// leading is the state that lasts as long as one leadership.
type leading struct {
	followers []follower // every member but the leader
	// lastChange is the index of the latest membership entry that may be unapplied.
	lastChange Index
	read       pendingRead // the leader's own
	transfer   transfer
	idleBeats  int
	// synced is how far the leader's own disk had come at the tick syncedAt.
	synced   Index
	syncedAt int
}

func (r *Replica) becomeLeader() {
	r.role, r.leader, r.election.grants = roleLeader, r.id, nil
	r.leading = &leading{lastChange: r.log.lastChange(r.log.lastIndex()), syncedAt: r.now}
	r.leadMembers()
	r.appendOwn(EntryEmpty, nil)
	r.reads.retry()
}

// leadMembers brings the followers in line with the membership.
func (r *Replica) leadMembers() {
	r.Wake()
	var followers []follower
	for _, id := range slices.Concat(r.members.Voters, r.members.Learners) {
		if id == r.id {
			continue
		}
		f := follower{id: id, next: r.log.lastIndex() + 1, heard: r.now, advanced: r.now, due: true}
		if known := r.follower(id); known != nil {
			f = *known
		}
		f.voter = r.isVoter(id)
		followers = append(followers, f)
	}
	// Those who will hear no more from this leader learn that the change committed.
	stays := r.isVoter(r.id)
	for i := range r.leading.followers {
		f := &r.leading.followers[i]
		if !stays || !r.isVoter(f.id) && !slices.Contains(r.members.Learners, f.id) {
			r.send(r.appendMessage(f))
		}
	}
	r.leading.followers = followers
	if !stays {
		if heir := r.heir(0); heir != nil {
			r.send(r.message(msgTimeoutNow, heir.id))
		}
		r.becomeFollower()
		return
	}
	if !r.isVoter(r.leading.transfer.to) {
		r.leading.transfer = transfer{}
	}
	r.advanceCommit()
}

// follower returns nil unless the replica leads and id is another member.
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

// backed reports whether the leader and the voters that agree make a quorum.
func (r *Replica) backed(agrees func(*follower) bool) bool {
	n := 1
	for i := range r.leading.followers {
		if f := &r.leading.followers[i]; f.voter && agrees(f) {
			n++
		}
	}
	return n >= r.quorum()
}

// Propose appends data, as fragments if it is large, and returns the position
// of the last piece. The log keeps data, which must not change.
func (r *Replica) Propose(data []byte) (Position, error) {
	if r.role != roleLeader || r.Transferring() {
		return Position{}, ErrNotLeader
	}
	return r.appendOwn(EntryCommand, data), nil
}

// ProposeMembership is Propose for an entry that may change the members.
func (r *Replica) ProposeMembership(data []byte) (Position, error) {
	if r.role != roleLeader || r.Transferring() {
		return Position{}, ErrNotLeader
	}
	if r.leading.lastChange > r.log.applied {
		return Position{}, errChangePending
	}
	p := r.appendOwn(EntryMembership, data)
	r.leading.lastChange = p.Index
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
		e.Kind, e.Data, data = EntryFragment, data[:maxEntryBytes:maxEntryBytes], data[maxEntryBytes:]
		r.log.append(e)
	}
}

// advanceCommit commits what a quorum has on disk. The leader's own disk is
// one among the others, which is why it may send entries before it has synced them.
func (r *Replica) advanceCommit() {
	matches := append(make([]Index, 0, 8), r.log.stable)
	for i := range r.leading.followers {
		if f := &r.leading.followers[i]; f.voter {
			matches = append(matches, f.match)
		}
	}
	slices.Sort(matches)
	// An entry of an earlier term can be replaced even after it reached a quorum.
	if i := matches[len(matches)-r.quorum()]; i > r.log.commit && r.log.position(i).Term == r.term {
		r.log.commit = i
	}
}

func (r *Replica) heartbeat() {
	if !r.backed(func(f *follower) bool { return r.now-f.heard <= r.config.ElectionTicks }) {
		r.becomeFollower()
		return
	}
	for i := range r.leading.followers {
		if f := &r.leading.followers[i]; f.match == r.log.lastIndex() {
			f.advanced = r.now
		}
	}
	r.tickTransfer()
	r.leaveStalledDisk()
	r.leaveShortDisk()
	if r.maybeSleep() {
		return
	}
	for i := range r.leading.followers {
		r.leading.followers[i].due = true
	}
}

// leaveStalledDisk hands over if the others commit what this replica's disk does
// not take. Where all disks are slow, another leader would do no better.
func (r *Replica) leaveStalledDisk() {
	switch l := r.leading; {
	case r.log.stable != l.synced || r.log.stable >= r.log.commit:
		l.synced, l.syncedAt = r.log.stable, r.now
	case r.now-l.syncedAt >= r.config.ElectionTicks && !r.Transferring():
		r.TransferLeadership(0)
	}
}

// Match is how much of the log id has on disk, as far as a leader knows.
// Other replicas know nothing.
func (r *Replica) Match(id ReplicaID) Index {
	if f := r.follower(id); f != nil {
		return f.match
	}
	if r.role == roleLeader && id == r.id {
		return r.log.stable
	}
	return 0
}

// Replicated is how much of the log all live members have, but for paused ones.
// It is a hint, and only groups that may sleep keep track of it.
func (r *Replica) Replicated() Index {
	if !r.maySleep {
		return 0
	}
	if r.role != roleLeader {
		return r.following.replicated
	}
	least := r.log.stable
	for i := range r.leading.followers {
		if f := &r.leading.followers[i]; f.match < least && r.feeds(f) {
			least = f.match
		}
	}
	return least
}

// Starved lists the followers that only a snapshot can help.
func (r *Replica) Starved() (ids []ReplicaID) {
	if r.role != roleLeader {
		return nil
	}
	for i := range r.leading.followers {
		if f := &r.leading.followers[i]; f.starved {
			ids = append(ids, f.id)
		}
	}
	return ids
}
