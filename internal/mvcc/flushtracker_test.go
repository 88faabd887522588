package mvcc

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
)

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

// writeBytes stores a value of some size under a new revision, and returns the ticket of a record after it.
func writeBytes(t *testing.T, store *Store, rev Revision, size int) engine.Ticket {
	storeWrites(t, store, FirstGeneration, []Write{keyspace{}.put([]byte("k"), make([]byte, size), 0, rev)})
	return expect.Must(store.SetRecords(Record{"r", []byte{1}}))
}

func TestWhenARoutineFlushIsForced(t *testing.T) {
	type round struct {
		bytes int
		// later happens after a minute.
		later func(*FlushTracker, engine.Ticket)
		want  time.Duration
	}
	for name, first := range map[string]round{
		"a quiet node":      {bytes: quietBytes / 2, want: defaultQuietFlushTimeout},
		"a busy node":       {bytes: quietBytes, want: flushTimeout},
		"many large values": {bytes: maxUnflushedBytes},
		"FlushSoon":         {later: func(f *FlushTracker, _ engine.Ticket) { f.FlushSoon() }, want: time.Minute},
		"a step that is waited for": {
			later: func(f *FlushTracker, ticket engine.Ticket) { f.AfterFlush(ticket, func() {}) }, want: time.Minute + flushTimeout,
		},
		"the engine flushes by itself": {later: func(f *FlushTracker, _ engine.Ticket) { check(t, f.store.Flush()) }, want: time.Minute},
	} {
		tracker, _, sim := newFlushTracker(t, rand.New(rand.NewPCG(1, 0)))
		// The second round shows that nothing of the first is left over, neither its bytes nor its urgency.
		for i, c := range []round{first, {want: defaultQuietFlushTimeout}} {
			ticket, began, ran := writeBytes(t, tracker.store, Revision(2+i), c.bytes), sim.Now(), false
			tracker.AfterRoutineFlush(ticket, func() { ran = true })
			if c.later != nil {
				sim.After(time.Minute, func() { c.later(tracker, ticket) })
			}
			sim.RunUntil(time.Hour, func() bool { return ran })
			if waited := sim.Now().Sub(began); waited < c.want || waited > c.want+2*flushPoll {
				t.Errorf("%s, round %d: the step ran after %v, want %v", name, i, waited, c.want)
			}
		}
	}
}
