package mvcc

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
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
