package raftimpl

import (
	"fmt"
	"slices"
)

// maxApplyBytes bounds a batch of Committed, unless one proposal is larger.
const maxApplyBytes = 4 << 20

// Committed returns a copy of the next entries to apply. They are committed, and on this replica's
// disk. A batch never ends in an EntryFragment, and an EntryMembership is always the last of its
// batch.
//
// An EntryMembership is also held back until a commit index that covers it is on disk. Otherwise one
// of two voters could apply the other's removal, forget it in a crash, and then wait for ever for
// that voter's vote. Committed asks for that write itself, so HasWrite may be true after the call.
func (r *Replica) Committed() []Entry {
	l := &r.log
	if r.lacksState() {
		return nil
	}
	ready := l.between(l.applied, min(l.commit, l.stable))
	n, size := 0, 0
	for i, e := range ready {
		size += e.size()
		if size > maxApplyBytes && n > 0 {
			break
		}
		if e.Kind == EntryMembership && e.Index > l.stableCommit {
			r.unsaved.commit = e.Index > l.takenCommit
			break
		}
		if e.Kind != EntryFragment {
			n = i + 1
		}
		if e.Kind == EntryMembership {
			break
		}
	}
	if n == 0 {
		return nil
	}
	return slices.Clone(ready[:n])
}

// Applied says that the machine has applied a batch of Committed that ended at
// index, and who the members are now.
func (r *Replica) Applied(index Index, members Membership) {
	isChange := r.log.between(index-1, index)[0].Kind == EntryMembership
	voters := countDifferent(members.Voters, r.members.Voters)
	if voters > 1 || !isChange && voters+countDifferent(members.Learners, r.members.Learners) > 0 {
		panic(fmt.Sprintf("raft: entry %d turned %v into %v, but only a membership entry may change the members, and one voter at most",
			index, r.members, members))
	}
	r.log.applied = index
	if isChange {
		r.setMembers(members)
	}
}

// ProveCommit commits the log through p, on the caller's evidence that p is committed. It needs no
// leader. If the log does not hold p yet, the replica remembers the highest such position, and
// commits it when the entry arrives.
func (r *Replica) ProveCommit(p Position) {
	if r.log.has(p) {
		r.log.commit = max(r.log.commit, p.Index)
	} else if p.Index > r.proof.Index {
		r.proof = p
	}
}

// lacksState reports whether the machine has no state, or one so old that the log does not continue
// it. Nothing can then be applied until Restore.
func (r *Replica) lacksState() bool {
	return r.log.applied == 0 || r.log.applied < r.log.cut.Index
}

// WantsSnapshot reports whether the replica should install a snapshot of the state at p. With a
// usable state, it wants only one that its own log cannot reach. Without, it wants any that lies at
// or after the log's cut and does not contradict the committed entries.
func (r *Replica) WantsSnapshot(p Position) bool {
	if r.lacksState() {
		return p.Index > 0 && p.Index >= r.log.cut.Index && (r.log.has(p) || p.Index > r.log.commit)
	}
	return p.Index > r.log.commit && !r.log.has(p)
}

// Restore tells the replica that its machine now has the state at p, usually from a snapshot. p must
// be committed, and after all that the machine had applied. A follower then asks its leader for a
// heartbeat, so that replication resumes at once.
func (r *Replica) Restore(p Position, members Membership) {
	r.adoptState(p, members)
	r.CutLog(p.Index)
	r.unsaved.whole = true
	r.Wake()
	if r.role == roleFollower && r.leader != (ReplicaID{}) {
		r.send(r.message(msgWake, r.leader))
	}
}

// adoptState makes the log agree with a machine whose state is at p.
//
// A log that holds p is kept, since the entries after p may have been acknowledged. A log that is
// cut beyond p is kept too, and the replica waits for a later state. Any other log is replaced by an
// empty one that continues from p.
func (r *Replica) adoptState(p Position, members Membership) {
	l := &r.log
	if p.Term > r.term {
		r.enterTerm(p.Term)
	}
	if p.Index >= l.cut.Index && !l.has(p) {
		l.reset(p)
		r.unsaved.whole = true
		r.following = following{}
		if r.role != roleFollower {
			r.becomeFollower()
		}
	}
	l.applied = p.Index
	l.commit = max(l.commit, p.Index)
	l.taken = max(l.taken, p.Index)
	l.stable = max(l.stable, p.Index)
	r.setMembers(members)
}
