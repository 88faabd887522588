package mvcc

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
)

func TestACrashKeepsAllOfASetRecordsOrNone(t *testing.T) {
	eachSeed(t, 100, func(t *testing.T, r *rand.Rand) {
		store, memory := newStore(t)
		model := map[string]string{}
		for range 8 {
			possible := []map[string]string{maps.Clone(model)}
			for range r.IntN(4) {
				var records []Record
				for _, n := range r.Perm(5)[:r.IntN(5)] {
					record := Record{NumberedName("r", uint64(n)), pick(r, nil, []byte{}, fmt.Append(nil, r.Int()))}
					if model[record.Name] = string(record.Value); record.Value == nil {
						delete(model, record.Name)
					}
					records = append(records, record)
				}
				_, err := store.SetRecords(records...)
				check(t, err)
				if r.IntN(5) == 0 {
					check(t, store.Flush())
					possible = nil
				}
				possible = append(possible, maps.Clone(model))
			}
			// A second crash falls within the recovery from the first.
			for range 1 + r.IntN(2) {
				memory.Crash(r)
				var err error
				store, err = OpenStore(memory)
				check(t, err)
			}
			records, err := store.Records("r")
			check(t, err)
			clear(model)
			for _, record := range records {
				model[record.Name] = string(record.Value)
			}
			if !slices.ContainsFunc(possible, func(m map[string]string) bool { return maps.Equal(m, model) }) {
				t.Fatalf("found %q, want one of %q", model, possible)
			}
		}
	})
}

func versionsIn(t *testing.T, store *Store, x StoredSpan) (n int) {
	check(t, versions(store.engine.History, x, Revision(engine.Latest), func(*storedVersion) (bool, error) { n++; return true, nil }))
	return n
}

func TestACrashNeitherOrphansAGenerationNorReusesIt(t *testing.T) {
	eachSeed(t, 30, func(t *testing.T, r *rand.Rand) {
		store, memory := newStore(t)
		for range 10 {
			g, err := store.NewGeneration()
			check(t, err)
			same(t, "versions in a new generation", versionsIn(t, store, StoredSpan{Generation: g}), 0)
			storeWrites(t, store, g, randomHistory(r, 1).writes)
			memory.Crash(r)
			store, err = OpenStore(memory)
			check(t, err)
			listed, err := store.Generations()
			check(t, err)
			if versionsIn(t, store, StoredSpan{Generation: g}) > 0 && !slices.Contains(listed, g) {
				t.Fatalf("generation %d has data, but is not among %v", g, listed)
			}
		}
	})
}

func newFlushTracker(t *testing.T, r *rand.Rand) (*FlushTracker, *simengine.Engine, *simloop.Simulator) {
	store, memory := newStore(t)
	sim := simloop.New(r)
	return NewFlushTracker(store, sim.NewLoop(), func(err error) { t.Fatal(err) }), memory, sim
}

func TestAfterFlushRunsOnceTheWriteIsSafeAndNoLater(t *testing.T) {
	eachSeed(t, 30, func(t *testing.T, r *rand.Rand) {
		tracker, memory, sim := newFlushTracker(t, r)
		waiting := 0
		var write func()
		write = func() {
			ticket, err := tracker.store.SetRecords(Record{"r", []byte{1}})
			check(t, err)
			waiting++
			began := sim.Now()
			tracker.AfterFlush(ticket, func() {
				flushed, err := memory.Flushed()
				check(t, err)
				if waited := sim.Now().Sub(began); flushed < ticket || waited > 2*flushTimeout {
					t.Fatalf("ticket %d ran after %v, with %d flushed", ticket, waited, flushed)
				}
				if waiting--; r.IntN(3) == 0 {
					write()
				}
			})
		}
		for range 20 {
			write()
			if sim.Run(time.Duration(r.Int64N(int64(2 * time.Second)))); r.IntN(5) == 0 {
				check(t, memory.Flush())
			}
		}
		sim.Run(time.Hour)
		same(t, "steps that did not run exactly once", waiting, 0)
	})
}

func TestFlushTrackerDiscardsBelowTheLowestHold(t *testing.T) {
	tracker, _, sim := newFlushTracker(t, rand.New(rand.NewPCG(1, 0)))
	keys := keyspace{}
	for rev := Revision(2); rev <= 9; rev++ {
		storeWrites(t, tracker.store, FirstGeneration, []Write{keys.put([]byte("k"), nil, 0, rev)})
	}
	oldestIs := func(what string, want Revision) {
		t.Helper()
		sim.Run(time.Second)
		same(t, what, 10-Revision(versionsIn(t, tracker.store, StoredSpan{Generation: FirstGeneration})), want)
	}
	// A node that starts takes its regions' holds in no particular order.
	high, low, twin := tracker.Hold(7), tracker.Hold(3), tracker.Hold(3)
	oldestIs("after a high hold and then a low one", 3)
	low()
	oldestIs("after one of two equal holds", 3)
	twin()
	middle := tracker.Hold(5)
	oldestIs("after trading a hold within a step", 5)
	middle()
	oldestIs("with the high hold left", 7)

	defer tracker.Hold(2)()
	arriving := keyspace{}
	first, second := arriving.put([]byte("k"), nil, 0, 2), arriving.put([]byte("k"), nil, 0, 3)
	storeWrites(t, tracker.store, FirstGeneration+1, []Write{second, first})
	same(t, "versions written right after a lower hold", versionsIn(t, tracker.store, StoredSpan{Generation: FirstGeneration + 1}), 2)
	high()
}

func TestFlushTrackerErasesOnlyWhatItIsGiven(t *testing.T) {
	tracker, _, sim := newFlushTracker(t, rand.New(rand.NewPCG(1, 0)))
	const size = 2*erasedPerJob + 10
	g, err := tracker.store.NewGeneration()
	check(t, err)
	var writes []Write
	for n := range size {
		writes = append(writes, keyspace{}.put(numberedKey(n), nil, 0, 2))
	}
	storeWrites(t, tracker.store, FirstGeneration, writes)
	storeWrites(t, tracker.store, g, writes)
	tracker.Erase(StoredSpan{Span{numberedKey(3), numberedKey(size - 2)}, FirstGeneration}, false)
	tracker.Erase(StoredSpan{SpanOf(numberedKey(0), nil), g}, true)
	sim.Run(time.Minute)
	same(t, "versions beside the span", versionsIn(t, tracker.store, StoredSpan{Generation: FirstGeneration}), 5)
	same(t, "versions of the whole generation", versionsIn(t, tracker.store, StoredSpan{Generation: g}), 0)
	listed, err := tracker.store.Generations()
	check(t, err)
	same(t, "generations", listed, []Generation{FirstGeneration})
}

func TestFlushTrackerReportsAFailedEngineInsteadOfGoingOn(t *testing.T) {
	tracker, memory, sim := newFlushTracker(t, rand.New(rand.NewPCG(1, 0)))
	var failure error
	tracker.fail = func(err error) { failure = err }
	check(t, memory.Close())
	tracker.AfterFlush(0, func() { t.Error("the step ran") })
	sim.Run(time.Minute)
	same(t, "the engine's error is reported", errors.Is(failure, engine.ErrClosed), true)
}

func TestAnIndexSortsAfterEveryGenerationOfKeys(t *testing.T) {
	store, _ := newStore(t)
	changes, err := store.NewChangeIndex()
	check(t, err)
	index := changes.Generation()
	keys, keysErr := store.NewGeneration()
	all, err := store.Generations()
	if err := errors.Join(keysErr, err); err != nil || !slices.Equal(all, []Generation{FirstGeneration, keys, index}) || keys >= index {
		t.Errorf("made %d for an index and then %d for keys, and listed %d, with error %v", index, keys, all, err)
	}
}
