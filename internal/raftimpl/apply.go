package raftimpl

import (
	"fmt"
	"slices"
)

// maxApplyBytes bounds a batch of Committed, unless one proposal is larger.
const maxApplyBytes = 4 << 20

// Committed returns a copy of the next entries to apply: committed, and on this
// disk. They never end in an EntryFragment, and an EntryMembership comes last.
//
// An EntryMembership also waits until the disk knows it to be committed. If one
// of two voters forgot the other's removal, it could never be elected again.
// Meeting one that waits asks for that write, so HasWrite may become true.
func (r *Replica) Committed() []Entry {
	l := &r.log
	if r.lacksState() {
		return nil
	}
	ready := l.between(l.applied, min(l.commit, l.stable))
	n, size := 0, 0
	for i, e := range ready {
		if size += e.size(); size > maxApplyBytes && n > 0 {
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
	voters := distance(members.Voters, r.members.Voters)
	if voters > 1 || !isChange && voters+distance(members.Learners, r.members.Learners) > 0 {
		panic(fmt.Sprintf("raft: entry %d turned %v into %v, but only a membership entry may change the members, and one voter at most",
			index, r.members, members))
	}
	r.log.applied = index
	if isChange {
		r.setMembers(members)
	}
}

// ProveCommit takes it on trust that p is committed. If the log lacks p, the
// highest such proof waits for it.
func (r *Replica) ProveCommit(p Position) {
	if r.log.has(p) {
		r.log.commit = max(r.log.commit, p.Index)
	} else if p.Index > r.proof.Index {
		r.proof = p
	}
}

// lacksState reports whether no entry can be applied until a snapshot comes.
func (r *Replica) lacksState() bool {
	return r.log.applied == 0 || r.log.applied < r.log.cut.Index
}

// WantsSnapshot reports whether the state at p takes the replica further than
// its own log can.
func (r *Replica) WantsSnapshot(p Position) bool {
	if r.lacksState() {
		return p.Index > 0 && p.Index >= r.log.cut.Index && (r.log.has(p) || p.Index > r.log.commit)
	}
	return p.Index > r.log.commit && !r.log.has(p)
}

// Restore says that the machine's state is now the one at p, which is committed
// and after all that it had applied.
func (r *Replica) Restore(p Position, members Membership) {
	r.adopt(p, members)
	r.Trim(p.Index)
	r.unsaved.whole = true
	r.Wake()
	if r.role == roleFollower && r.leader != (ReplicaID{}) {
		r.send(r.message(msgPoke, r.leader))
	}
}

// adopt keeps a log that holds p, since the entries after it may have been
// acknowledged. So it does one that is cut beyond p, and waits for a later state.
func (r *Replica) adopt(p Position, members Membership) {
	l := &r.log
	if p.Term > r.term {
		r.enterTerm(p.Term)
	}
	if p.Index >= l.cut.Index && !l.has(p) {
		l.reset(p)
		r.unsaved.whole, r.following = true, following{}
		if r.role != roleFollower {
			r.becomeFollower()
		}
	}
	l.applied, l.commit = p.Index, max(l.commit, p.Index)
	l.taken, l.stable = max(l.taken, p.Index), max(l.stable, p.Index)
	r.setMembers(members)
}
