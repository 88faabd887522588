package raftimpl

import (
	"fmt"
	"slices"
	"sort"
)

// entryOverhead is the bytes that an entry takes in memory besides its data. On the wire it takes no
// more than that.
const entryOverhead = 56

func (e Entry) size() int { return entryOverhead + len(e.Data) }

// log is a replica's log. Every entry after the cut is in memory, so the disk is only written, and
// is read only at a start. The log changes its slices in place, so any entries that outlive a call
// must be copied.
type log struct {
	// cut is the last entry that was dropped from the front. The first of entries follows it.
	cut     Position
	entries []Entry
	// ends[i] is the running total of the entries' sizes through entries[i], and cutEnd is that
	// total through cut. Only differences between them mean anything.
	ends   []int64
	cutEnd int64

	commit Index
	// applied is at most commit. It is below the cut only while the machine waits for a snapshot.
	applied Index
	// taken is the last entry that TakeWrite has handed to the disk.
	taken Index
	// stable is the last entry that is known to be on the disk. It is at most taken.
	stable Index
	// takenCommit is the commit index in the last write that began, and stableCommit that in the
	// last write that ended.
	takenCommit, stableCommit Index
}

func newLog(s Stored) log {
	l := log{cut: s.Cut}
	l.append(s.Entries...)
	l.taken = l.lastIndex()
	l.stable = l.lastIndex()
	l.commit = min(max(s.State.Commit, s.Cut.Index), l.lastIndex())
	return l
}

func (l *log) lastIndex() Index { return l.cut.Index + Index(len(l.entries)) }

func (l *log) last() Position { return l.position(l.lastIndex()) }

// position returns the position of the entry at i, which must lie from the cut through the last index.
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

// end returns the running total of the entries' sizes through i.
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

// lastWithin returns the last position, from the cut on, whose index and term are both no higher
// than p's. A log that ends at p can share no later entry with this one, so the search for where two
// logs meet goes on from there. If there is no such position, it returns the cut and false.
func (l *log) lastWithin(p Position) (Position, bool) {
	if p.Index < l.cut.Index || p.Term < l.cut.Term {
		return l.cut, false
	}
	n := sort.Search(len(l.entries), func(i int) bool {
		return l.entries[i].Index > p.Index || l.entries[i].Term > p.Term
	})
	return l.position(l.cut.Index + Index(n)), true
}

// lastMembershipIndex returns the index of the last unapplied EntryMembership up to through, or zero.
func (l *log) lastMembershipIndex(through Index) Index {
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

// truncate drops the entries after last. It lowers taken too, so that the end of a write that is
// under way does not mark the entries that replace them as stable.
func (l *log) truncate(last Index) {
	if last < l.commit {
		panic(fmt.Sprintf("raft: dropping entries after %d, but %d is committed", last, l.commit))
	}
	n := last - l.cut.Index
	clear(l.entries[n:])
	l.entries = l.entries[:n]
	l.ends = l.ends[:n]
	l.taken = min(l.taken, last)
	l.stable = min(l.stable, last)
}

// cutThrough drops the entries up to and including through. Once half of the entries go, it copies
// the rest, so that the old slices can be freed.
func (l *log) cutThrough(through Index) {
	n := int(through - l.cut.Index)
	l.cut, l.cutEnd = l.position(through), l.end(through)
	clear(l.entries[:n])
	l.entries = l.entries[n:]
	l.ends = l.ends[n:]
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
