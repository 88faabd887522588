package wal

import (
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// model is what a WAL should hold. Its methods leave the receiver as it is.
type model map[LogID]Log

func (m model) after(updates ...Update) model {
	next := model{}
	maps.Copy(next, m)
	for _, u := range updates {
		if u.Op != Append {
			delete(next, u.ID)
		}
		if u.Op == Drop {
			continue
		}
		old := next[u.ID]
		l := Log{State: u.State, Cut: old.Cut}
		if u.Cut.Index > l.Cut.Index {
			l.Cut = u.Cut
		}
		for i, e := range slices.Concat(old.Entries, u.Entries) {
			replaced := i < len(old.Entries) && len(u.Entries) > 0 && e.Index >= u.Entries[0].Index
			if !replaced && e.Index > l.Cut.Index {
				l.Entries = append(l.Entries, e)
			}
		}
		next[u.ID] = l
	}
	return next
}

func (m model) is(logs map[LogID]Log) bool { return reflect.DeepEqual(map[LogID]Log(m), logs) }

func (m model) copies(ids []LogID) (updates []Update) {
	for _, id := range ids {
		updates = append(updates, Update{ID: id, Op: Replace, Log: m[id]})
	}
	return updates
}

func (m model) randomUpdates(r *rand.Rand) (updates []Update) {
	for range 1 + r.IntN(3) {
		u := m.randomUpdate(r)
		m, updates = m.after(u), append(updates, u)
	}
	return updates
}

func (m model) randomUpdate(r *rand.Rand) Update {
	// The higher groups are nearly idle.
	u := Update{ID: LogID{Group: raftimpl.GroupID(r.IntN(1 + r.IntN(5))), Serial: raftimpl.Serial(r.IntN(20) / 19)}}
	u.State = raftimpl.HardState{
		Term:   raftimpl.Term(r.Uint64()),
		Vote:   raftimpl.ReplicaID{Node: raftimpl.NodeID(r.Uint64()), Serial: raftimpl.Serial(r.IntN(3))},
		Commit: raftimpl.Index(r.IntN(1000)),
	}
	old := m[u.ID]
	first := old.Cut.Index + raftimpl.Index(len(old.Entries)) + 1
	cutAt := func(i raftimpl.Index) raftimpl.Position {
		return raftimpl.Position{Index: i, Term: raftimpl.Term(i % 7)}
	}
	switch r.IntN(12) {
	case 0:
		return Update{ID: u.ID, Op: Drop}
	case 1:
		u.Op, u.Cut = Replace, cutAt(raftimpl.Index(r.IntN(50)))
		first = u.Cut.Index + 1
	case 2, 3, 4:
		u.Cut = cutAt(old.Cut.Index + raftimpl.Index(r.IntN(len(old.Entries)+3)))
		first = max(first, u.Cut.Index+1)
	case 5, 6:
		first -= min(first-1, raftimpl.Index(r.IntN(len(old.Entries)+2)))
	}
	for i := range raftimpl.Index(r.IntN(4)) {
		e := entry(first+i, randomBytes(r, r.IntN(1<<r.IntN(12))))
		e.Term, e.Kind = raftimpl.Term(r.IntN(1000)), raftimpl.EntryKind(r.IntN(4))
		u.Entries = append(u.Entries, e)
	}
	return u
}

// randomBytes is sometimes all zeros, as a sector that was never written is.
func randomBytes(r *rand.Rand, n int) (data []byte) {
	mask := []uint32{0, 0xff, 0xff}[r.IntN(3)]
	for range n {
		data = append(data, byte(r.Uint32()&mask))
	}
	return data
}

func entry(index raftimpl.Index, data []byte) raftimpl.Entry {
	return raftimpl.Entry{Position: raftimpl.Position{Index: index, Term: 1}, Data: data}
}

func appendOne(group raftimpl.GroupID, index raftimpl.Index, data []byte) Update {
	return Update{ID: LogID{Group: group}, Log: Log{Entries: []raftimpl.Entry{entry(index, data)}}}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// subject is a WAL with its model.
type subject struct {
	*WAL
	t    testing.TB
	want model
}

func open(t testing.TB, dir disk.Dir, segmentBytes int64, want model) *subject {
	t.Helper()
	w, logs, err := Open(dir, Options{SegmentBytes: segmentBytes})
	check(t, err)
	if !want.is(logs) {
		t.Fatalf("the %d logs that were recovered are not the %d that were written", len(logs), len(want))
	}
	return &subject{WAL: w, t: t, want: want}
}

func (s *subject) put(updates ...Update) {
	s.t.Helper()
	check(s.t, s.Write(updates))
	s.want = s.want.after(updates...)
}
