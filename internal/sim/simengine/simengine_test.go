package simengine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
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

// expectRead compares what Scan or History visits with entries spelled key@version=value.
func expectRead(t *testing.T, m *Engine, read func(engine.Range, engine.Version, func(engine.Entry) bool) error, want ...string) {
	t.Helper()
	var got []string
	err := read(engine.Range{}, engine.Latest, func(e engine.Entry) bool {
		if e.NeedsLoad() {
			var err error
			e.Value, err = m.Load(e)
			expect.Error(t, err, nil)
		}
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
		"a version with other metadata":   {Key: key, Version: 1, Meta: []byte("m"), Value: old.Value},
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
	expectRead(t, m, m.History)
	write(t, m, old)
	expectRead(t, m, m.Scan, "k@1=old")
}

func TestAnEntryIsWipedAfterItsVisit(t *testing.T) {
	m := New(1 << 20)
	write(t, m, engine.Entry{Key: key, Version: 2, Meta: []byte("m"), Value: []byte("new")})
	var kept engine.Entry
	expect.Error(t, m.Scan(engine.Range{}, engine.Latest, func(e engine.Entry) bool {
		kept = e
		return true
	}), nil)
	expect.Equal(t, "what a visitor kept", string(slices.Concat(kept.Key, kept.Meta, kept.Value)), "\x00\x00\x00\x00\x00")
	expectRead(t, m, m.Scan, "k@2=new")
}

func TestAValueThatIsLeftOutLastsUntilItIsDiscarded(t *testing.T) {
	m := New(1 << 20)
	write(t, m, old, deletion)
	e, _, err := m.Get(0, key, old.Version)
	expect.Error(t, err, nil)
	expect.Equal(t, "the value is left out", e.NeedsLoad() && e.Value == nil, true)
	e.Value, err = m.Load(e)
	expect.Error(t, err, nil)
	expect.Equal(t, "the value", string(e.Value), "old")

	expect.Error(t, m.Mend(e), nil)
	e.Value = []byte("longer")
	expect.Error(t, m.Mend(e), engine.ErrValueDamaged)
	e.Value = []byte("odd")
	expect.Equal(t, "mending with another value is refused", m.Mend(e) != nil, true)

	m.Discard(deletion.Version)
	_, err = m.Load(e)
	expect.Error(t, err, engine.ErrDiscarded)
}
