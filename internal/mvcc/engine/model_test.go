package engine

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/dgraph-io/badger/v4"

	"github.com/hmetcd/hmetcd/internal/disk"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string) *Badger {
	t.Helper()
	b, err := OpenBadger(dir, slog.New(slog.DiscardHandler))
	check(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func write(t testing.TB, e Engine, entries ...Entry) Ticket {
	t.Helper()
	ticket, err := e.Write(entries)
	check(t, err)
	return ticket
}

// openWith opens an engine on a directory that a test can watch, with other options.
func openWith(t testing.TB, files disk.Dir, adjust func(*badger.Options)) *Badger {
	t.Helper()
	b, err := openBadger(files, slog.New(slog.DiscardHandler), adjust)
	check(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

// keepInline has b keep in its tables every value that fits in a record, for tests that need large tables.
func keepInline(b *Badger) *Badger {
	b.writer.filedBytes = math.MaxInt
	return b
}

// spreadAt has b start a segment at about this size.
func spreadAt(b *Badger, bytes int, seed uint64) *Badger {
	b.writer.fullBytes, b.writer.random = bytes, rand.New(rand.NewPCG(seed, 2))
	return b
}

// collectAll frees every value that it may.
func collectAll(t testing.TB, b *Badger) {
	t.Helper()
	_, err := b.Collect(t.Context(), true)
	check(t, err)
}

// compact makes Badger drop all that it may.
func compact(t testing.TB, b *Badger) {
	t.Helper()
	check(t, b.Reclaim(t.Context()))
}

func noise(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(data)
	return data
}

// loaded returns a copy of an entry that has its value. One whose value was discarded stays without.
func loaded(t testing.TB, from Engine, e Entry) Entry {
	t.Helper()
	e.Key, e.Meta, e.Value = bytes.Clone(e.Key), bytes.Clone(e.Meta), bytes.Clone(e.Value)
	if e.NeedsLoad() {
		var err error
		if e.Value, err = from.Load(e); !errors.Is(err, ErrDiscarded) {
			check(t, err)
		}
	}
	return e
}

// get returns the one entry that Get finds, loaded, or none.
func get(t testing.TB, from Engine, space Space, key []byte, at Version) []Entry {
	t.Helper()
	e, ok, err := from.Get(space, key, at)
	check(t, err)
	if !ok {
		return nil
	}
	return []Entry{loaded(t, from, e)}
}

func scan(t testing.TB, from Engine, r Range, at Version) []Entry {
	t.Helper()
	return gather(t, from, from.Scan, r, at)
}

func history(t testing.TB, from Engine, r Range, at Version) []Entry {
	t.Helper()
	return gather(t, from, from.History, r, at)
}

func gather(t testing.TB, from Engine, read func(Range, Version, func(Entry) bool) error, r Range, at Version) (entries []Entry) {
	t.Helper()
	check(t, read(r, at, func(e Entry) bool {
		entries = append(entries, loaded(t, from, e))
		return true
	}))
	return entries
}

func sameKey(a, b Entry) bool { return a.Space == b.Space && bytes.Equal(a.Key, b.Key) }

func sameEntry(a, b Entry) bool {
	return sameKey(a, b) && a.Version == b.Version && a.Deleted == b.Deleted &&
		bytes.Equal(a.Meta, b.Meta) && bytes.Equal(a.Value, b.Value)
}

func describe(entries ...Entry) string {
	var text []byte
	for _, e := range entries {
		text = fmt.Appendf(text, "\n  %d/…%q(%d)@%d deleted=%t meta=%.4x %.8x(%d) ref=%x",
			e.Space, e.Key[max(0, len(e.Key)-6):], len(e.Key), e.Version, e.Deleted, e.Meta, e.Value, len(e.Value), e.Ref)
	}
	return string(text)
}

func expectEntries(t testing.TB, what string, got, want []Entry) {
	t.Helper()
	same := 0
	for same < min(len(got), len(want)) && sameEntry(got[same], want[same]) {
		same++
	}
	if same < max(len(got), len(want)) {
		next := func(entries []Entry) string { return describe(entries[same:min(same+8, len(entries))]...) }
		t.Fatalf("%s: of %d entries and %d that are wanted, the first %d agree; then got%s\nwant%s", what, len(got), len(want), same, next(got), next(want))
	}
}

// model is one space that forgets nothing: each key's versions, newest first.
type model map[string][]Entry

func (m model) put(e Entry) {
	versions := slices.DeleteFunc(m[string(e.Key)], func(old Entry) bool { return old.Version == e.Version })
	at := 0
	for at < len(versions) && versions[at].Version > e.Version {
		at++
	}
	m[string(e.Key)] = slices.Insert(versions, at, e)
}

func (m model) history(r Range, at Version) []Entry {
	var entries []Entry
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if key < string(r.Start) || len(r.End) > 0 && key >= string(r.End) {
			continue
		}
		for _, e := range m[key] {
			if e.Version <= at {
				entries = append(entries, e)
			}
		}
	}
	return entries
}

func (m model) scan(r Range, at Version) []Entry { return visible(m.history(r, at)) }

// visible reduces a history to each key's newest version, unless that is a deletion.
func visible(history []Entry) []Entry {
	newest := slices.CompactFunc(slices.Clone(history), sameKey)
	return slices.DeleteFunc(newest, func(e Entry) bool { return e.Deleted })
}
