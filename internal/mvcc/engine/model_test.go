package engine

import (
	"bytes"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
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

func collect(t testing.TB, read func(Range, Version, func(Entry) bool) error, r Range, at Version) []Entry {
	t.Helper()
	var entries []Entry
	check(t, read(r, at, func(e Entry) bool {
		e.Key, e.Value = bytes.Clone(e.Key), bytes.Clone(e.Value)
		entries = append(entries, e)
		return true
	}))
	return entries
}

func sameKey(a, b Entry) bool { return a.Space == b.Space && bytes.Equal(a.Key, b.Key) }

func sameEntry(a, b Entry) bool {
	return sameKey(a, b) && a.Version == b.Version && a.Deleted == b.Deleted && bytes.Equal(a.Value, b.Value)
}

func describe(entries ...Entry) string {
	var text []byte
	for _, e := range entries {
		text = fmt.Appendf(text, "\n  %d/…%q(%d)@%d deleted=%t %.8x(%d)",
			e.Space, e.Key[max(0, len(e.Key)-6):], len(e.Key), e.Version, e.Deleted, e.Value, len(e.Value))
	}
	return string(text)
}

func expectEntries(t testing.TB, what string, got, want []Entry) {
	t.Helper()
	if !slices.EqualFunc(got, want, sameEntry) {
		t.Fatalf("%s: got%s\nwant%s", what, describe(got...), describe(want...))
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
