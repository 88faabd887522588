package mvcc

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
)

func eachSeed(t *testing.T, seeds uint64, run func(t *testing.T, r *rand.Rand)) {
	for seed := range seeds {
		if !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { run(t, rand.New(rand.NewPCG(seed, 0))) }) {
			return
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// same compares by printing, so that nil and empty bytes are alike.
func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		t.Fatalf("%s:\n got %s\nwant %s", what, g, w)
	}
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func between(r *rand.Rand, low, high Revision) Revision {
	return low + Revision(r.Int64N(int64(high-low)+1))
}

// universe is sorted, and full of keys that are each other's prefixes and successors.
var universe = func() (keys [][]byte) {
	for _, first := range []byte{0, 'a', 'b', 0xff} {
		for _, rest := range []string{"", "\x00", "\x00\x00", "a", "\xff"} {
			keys = append(keys, append([]byte{first}, rest...))
		}
	}
	return keys
}()

func randomKey(r *rand.Rand) []byte { return pick(r, universe...) }

func randomEnd(r *rand.Rand) []byte { return pick(r, nil, []byte{0}, randomKey(r), randomKey(r)) }

// longValues compress. Two have one size, and their compressed bytes are in another order than they are.
var longValues = []string{strings.Repeat("x", 140), strings.Repeat("x", 139) + "y", strings.Repeat("y", 130)}

func randomValue(r *rand.Rand) []byte {
	return []byte(pick(r, "", "x", "y", "longer", pick(r, longValues...), pick(r, longValues...)))
}

func randomSpan(r *rand.Rand) Span {
	return Span{pick(r, nil, randomKey(r), randomKey(r)), pick(r, nil, randomKey(r), randomKey(r))}
}

func inSpan(s Span, key []byte) bool {
	return string(key) >= string(s.Start) && (len(s.End) == 0 || string(key) < string(s.End))
}

func (kv KeyValue) plain() []byte { return expect.Must(kv.Value.Bytes()) }

// inForm returns a copy of some writes whose values all have one form.
func inForm(form func([]byte) Value, writes []Write) []Write {
	writes = slices.Clone(writes)
	for i := range writes {
		writes[i].Value = form(writes[i].plain())
	}
	return writes
}

// keyspace is the model of one revision.
type keyspace map[string]KeyValue

func (k keyspace) within(span Span) (kvs []KeyValue) {
	for _, key := range slices.Sorted(maps.Keys(k)) {
		if inSpan(span, k[key].Key) {
			kvs = append(kvs, k[key])
		}
	}
	return kvs
}

func (k keyspace) put(key, value []byte, lease LeaseID, rev Revision) Write {
	kv := KeyValue{Key: key, Value: PlainValue(value), Created: rev, Modified: rev, Version: 1, Lease: lease}
	old, found := k[string(key)]
	if found {
		kv.Created, kv.Version = old.Created, old.Version+1
	}
	k[string(key)] = kv
	return Write{kv, int64(len(old.Key) + len(old.plain())), old.Lease}
}

func (k keyspace) remove(key []byte, rev Revision) Write {
	old := k[string(key)]
	delete(k, string(key))
	return Write{KeyValue{Key: key, Modified: rev}, int64(len(old.Key) + len(old.plain())), old.Lease}
}

// history is the model of a store: a full copy of the keys at each revision.
type history struct {
	at     []keyspace
	writes []Write // oldest first
}

func randomHistory(r *rand.Rand, changes int) *history {
	h := &history{at: []keyspace{{}, {}}}
	h.churn(r, changes)
	return h
}

func (h *history) head() Revision { return Revision(len(h.at) - 1) }

func (h *history) commit(keys keyspace, writes []Write) {
	if len(writes) > 0 {
		h.at, h.writes = append(h.at, keys), append(h.writes, writes...)
	}
}

func (h *history) churn(r *rand.Rand, changes int) {
	for range changes {
		keys, rev := maps.Clone(h.at[h.head()]), h.head()+1
		var writes []Write
		for _, i := range r.Perm(len(universe))[:1+r.IntN(4)] {
			if _, found := keys[string(universe[i])]; found && r.IntN(3) == 0 {
				writes = append(writes, keys.remove(universe[i], rev))
			} else {
				w := keys.put(universe[i], randomValue(r), LeaseID(r.IntN(3)), rev)
				w.Value = pick(r, PlainValue, Compress)(w.plain())
				keys[string(w.Key)], writes = w.KeyValue, append(writes, w)
			}
		}
		h.commit(keys, writes)
	}
}

// during returns the writes in (from, through].
func (h *history) during(from, through Revision) []Write {
	return slices.DeleteFunc(slices.Clone(h.writes), func(w Write) bool { return w.Modified <= from || w.Modified > through })
}

func (h *history) tailAbove(rev Revision) *Tail {
	tail := NewTail()
	for _, w := range h.during(rev, h.head()) {
		tail.Add(&w)
	}
	return tail
}

// reader holds the whole history, divided at random between a store and a tail that overlaps it.
func (h *history) reader(t *testing.T, r *rand.Rand) Reader {
	through := between(r, FirstRevision, h.head())
	store, _ := newStore(t)
	storeWrites(t, store, FirstGeneration, h.during(0, through))
	base := &storeReader{store, store.NewCounter(FirstGeneration, through), through, randomKey(r)}
	return &Overlay{Tail: h.tailAbove(between(r, FirstRevision, through)), Base: base, BaseAt: between(r, through, h.head())}
}

func newStore(t *testing.T) (*Store, *simengine.Engine) {
	memory := simengine.New(1 << 30)
	store, err := OpenStore(memory)
	check(t, err)
	return store, memory
}

func storeWrites(t *testing.T, store *Store, g Generation, writes []Write) {
	batch := NewBatch(0)
	for i := range writes {
		batch.Add(g, &writes[i].KeyValue)
	}
	check(t, store.Write(batch))
}

// storeReader reads a store as two regions that meet at border would.
type storeReader struct {
	store   *Store
	counter *Counter
	through Revision
	border  []byte
}

func (s *storeReader) Get(key []byte, at Revision, detail Detail) (KeyValue, bool, error) {
	return s.store.Get(FirstGeneration, key, at, detail)
}

func (s *storeReader) Scan(span Span, at Revision, detail Detail, visit func(KeyValue) bool) error {
	return s.store.Scan(StoredSpan{span, FirstGeneration}, at, detail, visit)
}

func (s *storeReader) Count(span Span, at Revision) (counts []KeyCount, err error) {
	for _, side := range []Span{{End: s.border}, {Start: s.border}} {
		counted := KeyCount{Span: span.Intersect(side), AsOf: min(at, s.through)}
		if counted.Keys, err = s.counter.Count(counted.Span, counted.AsOf); err != nil {
			return nil, err
		}
		counts = append(counts, counted)
	}
	return counts, nil
}

func byKeyNewestFirst(a, b Write) int {
	if c := bytes.Compare(a.Key, b.Key); c != 0 {
		return c
	}
	return int(b.Modified - a.Modified)
}

// spyEngine counts the keys that scans visit and the values that are loaded, lists what is written, and can fail reads of history.
type spyEngine struct {
	engine.Engine
	scanned, loaded int
	written         []engine.Entry
	historyErr      error
}

func (e *spyEngine) Write(entries []engine.Entry) (engine.Ticket, error) {
	e.written = append(e.written, entries...)
	return e.Engine.Write(entries)
}

func (e *spyEngine) Load(entry engine.Entry) ([]byte, error) {
	e.loaded++
	return e.Engine.Load(entry)
}

func (e *spyEngine) Scan(r engine.Range, at engine.Version, visit func(engine.Entry) bool) error {
	return e.Engine.Scan(r, at, func(entry engine.Entry) bool {
		e.scanned++
		return visit(entry)
	})
}

func (e *spyEngine) History(r engine.Range, at engine.Version, visit func(engine.Entry) bool) error {
	if e.historyErr != nil {
		return e.historyErr
	}
	return e.Engine.History(r, at, visit)
}

func newSpiedStore(t *testing.T) (*Store, *spyEngine) {
	spy := &spyEngine{Engine: simengine.New(1 << 30)}
	store, err := OpenStore(spy)
	check(t, err)
	return store, spy
}
