package simengine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

var (
	key      = []byte("k")
	old      = engine.Entry{Key: key, Version: 1, Value: []byte("old")}
	deletion = engine.Entry{Key: key, Version: 2, Deleted: true}
)

func write(t *testing.T, m *Engine, entries ...engine.Entry) {
	t.Helper()
	if _, err := m.Write(entries); err != nil {
		t.Fatal(err)
	}
}

// expect compares what Scan or History visits with entries spelled key@version=value.
func expect(t *testing.T, read func(engine.Range, engine.Version, func(engine.Entry) bool) error, want ...string) {
	t.Helper()
	var got []string
	err := read(engine.Range{}, engine.Latest, func(e engine.Entry) bool {
		got = append(got, fmt.Sprintf("%s@%d=%s", e.Key, e.Version, e.Value))
		return true
	})
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %q and error %v, want %q", got, err, want)
	}
}

func TestForbiddenRewritesAreRefused(t *testing.T) {
	m := New(1 << 20)
	write(t, m, old, deletion, old)
	for what, e := range map[string]engine.Entry{
		"a version with another value":    {Key: key, Version: 1},
		"a versioned key with no version": {Key: key},
	} {
		if _, err := m.Write([]engine.Entry{e}); err == nil {
			t.Errorf("accepted %s", what)
		}
	}
}

func TestADiscardOutlastsACrashAndADiscardedDeletionHidesNothing(t *testing.T) {
	m := New(1 << 20)
	write(t, m, old, deletion)
	if err := m.Flush(); err != nil {
		t.Fatal(err)
	}
	m.Discard(2)
	m.Crash(rand.New(rand.NewPCG(0, 0)))
	expect(t, m.History)
	write(t, m, old)
	expect(t, m.Scan, "k@1=old")
}

func TestAnEntryIsWipedAfterItsVisit(t *testing.T) {
	m := New(1 << 20)
	write(t, m, old)
	var kept []byte
	err := m.Scan(engine.Range{}, engine.Latest, func(e engine.Entry) bool {
		kept = e.Value
		return true
	})
	if err != nil || string(kept) != "\x00\x00\x00" {
		t.Errorf("a visitor kept %q, with error %v", kept, err)
	}
	expect(t, m.Scan, "k@1=old")
}
