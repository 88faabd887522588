package mvcc

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
)

// changeAt depends only on the revision, as a replayed log does. A page holds about ten.
func changeAt(rev Revision) Change {
	c := Change{Revision: rev}
	for i := range 1 + rev%3 {
		key := append(bytes.Repeat([]byte{'k'}, pageBytes/20), byte(rev), byte(i))
		c.Writes = append(c.Writes, Write{KeyValue: KeyValue{Key: key, Modified: rev, Version: int64(rev+i) % 2}})
	}
	return c
}

func appendChanges(x *ChangeIndex, from, through Revision) {
	for rev := from; rev <= through; rev++ {
		x.Append(changeAt(rev), 10*int64(rev))
	}
}

// readIndex checks the changes from a revision on, and returns the last that it saw.
func readIndex(t *testing.T, x *ChangeIndex, from, stop Revision) (Revision, error) {
	last := max(from, FirstRevision+1) - 1
	err := x.Read(from, func(c IndexedChange) bool {
		last++
		want := changeAt(last).Writes
		c.Keys(func(key []byte, deleted bool) {
			if len(want) == 0 || !bytes.Equal(key, want[0].Key) || deleted != want[0].Deleted() {
				t.Fatalf("revision %d has a wrong key", last)
			}
			want = want[1:]
		})
		if c.Revision != last || c.Garbage != 10*int64(last) || len(want) > 0 {
			t.Fatalf("got revision %d with garbage %d and %d keys missing, want revision %d", c.Revision, c.Garbage, len(want), last)
		}
		return last < stop
	})
	return last, err
}

func TestChangeIndexThroughTrimsCrashesAndExports(t *testing.T) {
	eachSeed(t, 40, func(t *testing.T, r *rand.Rand) {
		store, memory := newStore(t)
		g, head, checkpoint, trimmed := FirstGeneration, FirstRevision, FirstRevision, Revision(0)
		x, err := store.OpenChangeIndex(g, head)
		check(t, err)
		save := func() {
			x.Seal()
			check(t, x.Store())
			check(t, store.Flush())
			checkpoint = head
		}
		for range 60 {
			switch r.IntN(10) {
			case 0, 1:
				check(t, x.Store())
			case 2:
				save()
			case 3:
				trimmed = max(trimmed, between(r, 0, head))
				check(t, x.Trim(trimmed))
			case 4:
				memory.Crash(r)
				head = checkpoint
				x, err = store.OpenChangeIndex(g, head)
				check(t, err)
			case 5:
				if trimmed > head {
					continue
				}
				g, head = g+1, between(r, max(trimmed, FirstRevision), head)
				x = copyIndex(t, store, x, g, trimmed, head)
				save()
			default:
				through := head + between(r, 1, 15)
				appendChanges(x, head+1, through)
				head = through
			}
			from := between(r, 0, head+1)
			stop := between(r, max(from, FirstRevision+1), head+2)
			last, err := readIndex(t, x, from, stop)
			if from >= trimmed || !errors.Is(err, ErrCompacted) {
				check(t, err)
				same(t, fmt.Sprint("the last revision read from ", from), last, min(stop, head))
			}
		}
	})
}

func copyIndex(t *testing.T, store *Store, source *ChangeIndex, g Generation, from, through Revision) *ChangeIndex {
	x, err := store.OpenChangeIndex(g, FirstRevision)
	check(t, err)
	for {
		records, last, err := source.ExportPage(from, through)
		check(t, err)
		if len(records) == 0 {
			return x
		}
		same(t, "the page is bounded", len(records) < 2*pageBytes, true)
		check(t, x.ImportPage(records))
		from = last + 1
	}
}

// A trim can survive a crash that takes the index back to before the trim's revision.
func TestReadingAWhollyTrimmedIndexIsCompactedRatherThanEmpty(t *testing.T) {
	store, _ := newStore(t)
	x, err := store.OpenChangeIndex(FirstGeneration, FirstRevision)
	check(t, err)
	for _, from := range []Revision{2, 12} {
		appendChanges(x, from, from+9)
		x.Seal()
	}
	check(t, x.Store())
	check(t, x.Trim(15))
	x, err = store.OpenChangeIndex(FirstGeneration, 11)
	check(t, err)
	_, err = readIndex(t, x, 5, maxRevision)
	same(t, "reading what was trimmed", err, ErrCompacted)
	_, err = readIndex(t, x, 12, maxRevision)
	check(t, err)
}

func TestImportRefusesPagesThatNoExportMade(t *testing.T) {
	store, _ := newStore(t)
	source, err := store.OpenChangeIndex(FirstGeneration, FirstRevision)
	check(t, err)
	appendChanges(source, 2, 9)
	x := copyIndex(t, store, source, FirstGeneration+1, 2, 5)
	repeated, _, err := source.ExportPage(5, 9)
	check(t, err)
	next, _, err := source.ExportPage(6, 9)
	check(t, err)
	for name, records := range map[string][]byte{"empty": nil, "cut": next[:len(next)-1], "repeated": repeated} {
		if x.ImportPage(records) == nil {
			t.Errorf("imported the %s page", name)
		}
	}
	check(t, x.ImportPage(next))
	check(t, x.Store())
	last, err := readIndex(t, x, 2, maxRevision)
	check(t, err)
	same(t, "the last revision", last, 9)
}
