package mvcc

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/wire"
)

func TestExportYieldsTheHistoryAboveItsSafePointOnce(t *testing.T) {
	eachSeed(t, 200, func(t *testing.T, r *rand.Rand) {
		h := randomHistory(r, 40)
		store, memory := newStore(t)
		storeWrites(t, store, FirstGeneration, h.writes)
		storeWrites(t, store, FirstGeneration+1, randomHistory(r, 5).writes)
		span, through := randomSpan(r), between(r, FirstRevision, h.head())
		safePoint := between(r, 0, through)

		want := slices.DeleteFunc(h.during(0, through), func(w Write) bool {
			return !inSpan(span, w.Key) || w.Modified <= safePoint && h.at[safePoint][string(w.Key)].Modified != w.Modified
		})
		slices.SortFunc(want, byKeyNewestFirst)
		export := store.Export(StoredSpan{span, FirstGeneration}, safePoint, through)
		for more := true; more; {
			var chunk wire.Writer
			var err error
			limit := pick(r, 1, 20, 50, 1000)
			more, err = export.Next(&chunk, limit)
			check(t, err)
			if len(chunk) > limit+20 {
				t.Fatalf("a chunk of %d bytes for a limit of %d", len(chunk), limit)
			}
			for in := wire.NewReader(chunk); in.More(); want = want[1:] {
				kv := DecodeKeyValue(in)
				if len(want) == 0 {
					t.Fatalf("exported %+v after the end", kv)
				}
				same(t, "exported", kv, want[0].KeyValue)
			}
			memory.Discard(engine.Version(between(r, 0, safePoint)))
		}
		same(t, "left out", want, nil)
	})
}

func TestExportNeverPassesAFailureOffAsItsEnd(t *testing.T) {
	store, spy := newSpiedStore(t)
	h := randomHistory(rand.New(rand.NewPCG(1, 0)), 10)
	storeWrites(t, store, FirstGeneration, h.writes)
	export := store.Export(StoredSpan{Generation: FirstGeneration}, 0, h.head())
	spy.historyErr = errInjected
	for range 2 {
		if _, err := export.Next(&wire.Writer{}, 100); !errors.Is(err, errInjected) {
			t.Fatalf("got %v, want the engine's error", err)
		}
	}
}

func TestMeasureAgreesWithTheRunningSums(t *testing.T) {
	eachSeed(t, 60, func(t *testing.T, r *rand.Rand) {
		h := randomHistory(r, 40)
		store, memory := newStore(t)
		storeWrites(t, store, FirstGeneration, h.writes)
		x, compacted := StoredSpan{randomSpan(r), FirstGeneration}, NeverCompacted
		var running Usage
		for through := FirstRevision; through <= h.head(); through++ {
			for _, w := range h.during(through-1, through) {
				if inSpan(x.Span, w.Key) {
					running.Note(&w)
				}
			}
			if r.IntN(5) == 0 {
				compacted = between(r, compacted, through)
				memory.Discard(engine.Version(between(r, 0, max(0, compacted))))
			}
			measured, err := store.Measure(x, compacted, through)
			check(t, err)
			if running.Garbage != 0 && running.Garbage <= compacted {
				same(t, "a compaction at Garbage frees bytes", measured.Bytes < running.Bytes, true)
				running = measured
			}
			same(t, "usage", measured, running)

			var written, freed, dead int64
			for _, w := range h.during(0, through) {
				if inSpan(x.Span, w.Key) {
					if written += w.Size(); w.Modified <= compacted {
						freed += w.Garbage()
					} else {
						dead += w.Garbage()
					}
				}
			}
			same(t, "bytes", measured.Bytes, written-freed)
			same(t, "dead bytes", measured.Dead, dead)
			same(t, "keys", measured.Keys, int64(len(h.at[through].within(x.Span))))
		}
	})
}

func TestMeasureKeysStopsWhenTold(t *testing.T) {
	h := randomHistory(rand.New(rand.NewPCG(1, 0)), 40)
	store, _ := newStore(t)
	storeWrites(t, store, FirstGeneration, h.writes)
	live := h.at[h.head()].within(Span{})
	for limit := 1; limit <= len(live); limit++ {
		seen := 0
		check(t, store.MeasureKeys(StoredSpan{Generation: FirstGeneration}, h.head(), h.head(), func(key []byte, u Usage) bool {
			same(t, "key", key, live[seen].Key)
			same(t, "usage", u, Usage{Bytes: live[seen].Size(), Keys: 1})
			seen++
			return seen < limit
		}))
		same(t, "visits", seen, limit)
	}
}

func TestWritesSurviveEncodingAndNoPrefixOfThemDecodes(t *testing.T) {
	writes := randomHistory(rand.New(rand.NewPCG(1, 0)), 20).writes
	writes[0].Value = Value{size: 7}
	var w wire.Writer
	w.Count(len(writes))
	for i := range writes {
		writes[i].Encode(&w)
	}
	same(t, "decoded", DecodeWrites(wire.NewReader(w)), writes)
	for n := range len(w) {
		r := wire.NewReader(w[:n])
		if DecodeWrites(r); r.Finish() == nil {
			t.Fatalf("%d of %d bytes decoded", n, len(w))
		}
	}
}
