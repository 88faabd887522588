package raftimpl

import (
	"fmt"
	"slices"
	"sort"
)

// entryOverhead is what an entry costs besides its data: in memory, and at most on the wire.
const entryOverhead = 56

func (e Entry) size() int { return entryOverhead + len(e.Data) }

// log holds every entry after cut. It changes its arrays in place, so whatever
// outlives a call gets a copy.
type log struct {
	cut     Position
	entries []Entry
	// ends[i] is the size of all entries through entries[i], and cutEnd that
	// through cut, from an arbitrary origin.
	ends   []int64
	cutEnd int64

	commit  Index
	applied Index // below cut only while the machine waits for a snapshot
	taken   Index // handed to the disk
	stable  Index // on the disk; at most taken
	// The commit index of the last write that began, and of the last that ended.
	takenCommit, stableCommit Index
}

func newLog(s Stored) log {
	l := log{cut: s.Cut}
	l.append(s.Entries...)
	l.taken, l.stable = l.lastIndex(), l.lastIndex()
	l.commit = min(max(s.State.Commit, s.Cut.Index), l.lastIndex())
	return l
}

func (l *log) lastIndex() Index { return l.cut.Index + Index(len(l.entries)) }

func (l *log) last() Position { return l.position(l.lastIndex()) }

// position wants an index from cut through the last.
func (l *log) position(i Index) Position {
	if i == l.cut.Index {
		return l.cut
	}
	return l.entries[i-l.cut.Index-1].Position
}

func (l *log) has(p Position) bool {
	return l.cut.Index <= p.Index && p.Index <= l.lastIndex() && l.position(p.Index) == p
}

// between returns the entries in (after, through].
func (l *log) between(after, through Index) []Entry {
	return l.entries[after-l.cut.Index : through-l.cut.Index]
}

func (l *log) end(i Index) int64 {
	if i == l.cut.Index {
		return l.cutEnd
	}
	return l.ends[i-l.cut.Index-1]
}

// batchEnd returns the last index of the longest run in (after, through] that
// fits in limit bytes, or of its first entry if none does.
func (l *log) batchEnd(after, through Index, limit int64) Index {
	fitting, _ := slices.BinarySearch(l.ends[after-l.cut.Index:through-l.cut.Index], l.end(after)+limit+1)
	return min(after+Index(max(fitting, 1)), through)
}

// lastWithin returns the last position, from cut on, with neither its index nor
// its term above p's. No later entry can be in a log that has p. If there is
// none, it returns cut and false.
func (l *log) lastWithin(p Position) (Position, bool) {
	if p.Index < l.cut.Index || p.Term < l.cut.Term {
		return l.cut, false
	}
	n := sort.Search(len(l.entries), func(i int) bool {
		return l.entries[i].Index > p.Index || l.entries[i].Term > p.Term
	})
	return l.position(l.cut.Index + Index(n)), true
}

// lastChange returns the index of the last unapplied EntryMembership up to through, or zero.
func (l *log) lastChange(through Index) Index {
	for _, e := range slices.Backward(l.between(l.applied, through)) {
		if e.Kind == EntryMembership {
			return e.Index
		}
	}
	return 0
}

func (l *log) append(entries ...Entry) {
	end := l.end(l.lastIndex())
	for _, e := range entries {
		end += int64(e.size())
		l.ends = append(l.ends, end)
	}
	l.entries = append(l.entries, entries...)
}

// truncate drops the entries after last. Lowering taken means that a write in
// flight cannot vouch for their successors.
func (l *log) truncate(last Index) {
	if last < l.commit {
		panic(fmt.Sprintf("raft: dropping entries after %d, but %d is committed", last, l.commit))
	}
	n := last - l.cut.Index
	clear(l.entries[n:])
	l.entries, l.ends = l.entries[:n], l.ends[:n]
	l.taken, l.stable = min(l.taken, last), min(l.stable, last)
}

// trim drops the entries up to through, and lets go of their memory.
func (l *log) trim(through Index) {
	n := int(through - l.cut.Index)
	l.cut, l.cutEnd = l.position(through), l.end(through)
	clear(l.entries[:n])
	l.entries, l.ends = l.entries[n:], l.ends[n:]
	if len(l.entries) <= n {
		l.entries, l.ends = append([]Entry(nil), l.entries...), append([]int64(nil), l.ends...)
	}
}

// reset empties the log, so that it continues from the committed entry p.
func (l *log) reset(p Position) {
	if p.Index <= l.commit {
		panic(fmt.Sprintf("raft: the state at %v contradicts the log, which is committed through %d", p, l.commit))
	}
	*l = log{cut: p, commit: p.Index, taken: p.Index, stable: p.Index}
}
