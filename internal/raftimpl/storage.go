package raftimpl

import "slices"

// maxWriteBytes bounds one replica's share of a write, unless it is the whole log.
const maxWriteBytes = 16 << 20

// Stored is what a replica keeps on disk, or a change to that.
type Stored struct {
	State   HardState
	Cut     Position // the last entry that was dropped
	Entries []Entry  // follow Cut
}

// unsaved is what the disk lacks, apart from entries. As a rule a new commit
// index is not worth a write: it goes with the next.
type unsaved struct {
	vote         bool // term or vote, not yet taken
	voteInFlight bool
	whole        bool // the log must be written anew
	commit       bool // a membership entry waits for the commit index
	cut          bool // a group that has gone quiet would keep what it cut on the disk for ever
}

// HasWrite reports whether TakeWrite has anything that is worth a write.
func (r *Replica) HasWrite() bool {
	return r.unsaved.vote || r.unsaved.whole || r.unsaved.commit || r.unsaved.cut || r.log.taken < r.log.lastIndex()
}

// TakeWrite returns what to write, atomically, before calling Written. Its
// entries replace those from the first one's index on, or the whole log.
//
// The commit index must go with the entries. A log with two membership entries
// then always knows that the first is committed, so no candidate is more than
// one change behind, and any two quorums overlap.
func (r *Replica) TakeWrite() (w Stored, whole bool) {
	l := &r.log
	after, through := l.cut.Index, l.lastIndex()
	if whole = r.unsaved.whole; !whole {
		after, through = l.taken, l.batchEnd(l.taken, through, maxWriteBytes)
	}
	l.taken, l.takenCommit = through, min(l.commit, through)
	r.unsaved = unsaved{voteInFlight: r.unsaved.vote}
	return r.stored(after, through), whole
}

// Written says that the last TakeWrite is on disk.
func (r *Replica) Written() {
	r.log.stable, r.log.stableCommit, r.unsaved.voteInFlight = r.log.taken, r.log.takenCommit, false
	if r.role == roleLeader {
		r.advanceCommit()
	}
}

// Rewrite makes the next write a whole one.
func (r *Replica) Rewrite() { r.unsaved.whole = true }

// Stored returns the whole log, written or not.
func (r *Replica) Stored() Stored { return r.stored(r.log.cut.Index, r.log.lastIndex()) }

func (r *Replica) stored(after, through Index) Stored {
	return Stored{
		State:   HardState{Term: r.term, Vote: r.vote, Commit: min(r.log.commit, through)},
		Cut:     r.log.cut,
		Entries: slices.Clone(r.log.between(after, through)),
	}
}

// Trim cuts the log up to through, or as far as it is applied.
func (r *Replica) Trim(through Index) {
	if through = min(through, r.log.applied); through > r.log.cut.Index {
		r.log.trim(through)
		r.unsaved.cut = true
	}
}

// CutWithin returns the earliest cut that leaves at most limit bytes of the
// entries up to through.
func (r *Replica) CutWithin(through Index, limit int64) Index {
	l := &r.log
	through = min(through, l.lastIndex())
	if through <= l.cut.Index || l.end(through)-l.cutEnd <= limit {
		return l.cut.Index
	}
	n, _ := slices.BinarySearch(l.ends, l.end(through)-limit)
	return l.cut.Index + Index(n) + 1
}
