package raftimpl

import "slices"

// maxWriteBytes bounds the entries in one result of TakeWrite, unless the whole log is being written.
const maxWriteBytes = 16 << 20

// Stored is what a replica keeps on disk, or a change to that.
type Stored struct {
	State   HardState
	Cut     Position // the last entry that was dropped
	Entries []Entry  // follow Cut
}

// unsaved lists the reasons for a write, other than new entries. A new commit index is usually not
// one: it is stored with whatever is written next.
type unsaved struct {
	// vote says that the term or the vote has changed since the last TakeWrite.
	vote bool
	// voteInFlight says that the write which is under way carries such a change.
	voteInFlight bool
	// whole says that the next write must replace the stored log.
	whole bool
	// commit says that a membership entry cannot be applied until the commit index is on disk.
	commit bool
	// cut says that the log was cut. An idle group would otherwise keep the dropped entries on disk for ever.
	cut bool
}

// HasWrite reports whether TakeWrite has anything that is worth a write.
func (r *Replica) HasWrite() bool {
	return r.unsaved.vote || r.unsaved.whole || r.unsaved.commit || r.unsaved.cut || r.log.taken < r.log.lastIndex()
}

// TakeWrite returns what to write next. The owner writes it atomically, and calls Written before it
// takes another. If whole is set, w replaces the stored log. Otherwise its entries replace the
// stored ones from the first one's index on.
//
// The commit index must be written together with the entries. A stored log with two membership
// entries then always shows that the first is committed. So no candidate is more than one change
// behind, even after a crash, and any two quorums overlap.
func (r *Replica) TakeWrite() (w Stored, whole bool) {
	l := &r.log
	after, through := l.cut.Index, l.lastIndex()
	whole = r.unsaved.whole
	if !whole {
		after = l.taken
		through = l.batchEnd(l.taken, through, maxWriteBytes)
	}
	l.taken = through
	l.takenCommit = min(l.commit, through)
	r.unsaved = unsaved{voteInFlight: r.unsaved.vote}
	return r.stored(after, through), whole
}

// Written tells the replica that the result of the last TakeWrite is on disk.
func (r *Replica) Written() {
	r.log.stable = r.log.taken
	r.log.stableCommit = r.log.takenCommit
	r.unsaved.voteInFlight = false
	if r.role == roleLeader {
		r.advanceCommit()
	}
}

// Rewrite makes the next write carry the whole log, so that the WAL can let go of its older records.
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

// CutLog drops the entries up to and including through, but none that is not applied.
func (r *Replica) CutLog(through Index) {
	through = min(through, r.log.applied)
	if through > r.log.cut.Index {
		r.log.cutThrough(through)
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
