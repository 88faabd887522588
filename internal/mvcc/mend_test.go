package mvcc

import (
	"errors"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
	"github.com/hmetcd/hmetcd/internal/sim/simrot"
)

// storeWithDamagedValues has that many keys at revision 2, all with one value, and none of them can load it.
func storeWithDamagedValues(t *testing.T, keys int, v Value) *Store {
	var rot simrot.Values
	store := expect.Must(OpenStore(rot.Over(simengine.New(1 << 30))))
	for n := range keys {
		storeWrites(t, store, FirstGeneration, []Write{{KeyValue: KeyValue{Key: numberedKey(n), Value: v, Created: 2, Modified: 2, Version: 1}}})
		rot.Damage(engine.Space(FirstGeneration), numberedKey(n), 2)
	}
	return store
}

func TestAValueIsMendedFromACopyInEitherForm(t *testing.T) {
	plain := []byte(longValues[0])
	forms := []Value{PlainValue(plain), Compress(plain)}
	for _, own := range forms {
		for _, other := range forms {
			store := storeWithDamagedValues(t, 1, own)
			_, _, err := store.Get(FirstGeneration, numberedKey(0), 5, WithValues)
			damaged, ok := errors.AsType[*DamagedValue](err)
			expect.Equal(t, "the read has met a damaged value", ok, true)
			expect.Error(t, store.Damage(), nil)

			expect.Error(t, store.Mend(damaged, PlainValue([]byte("another size"))), ErrDamaged)
			expect.Error(t, store.Mend(damaged, other), nil)
			kv, _, err := store.Get(FirstGeneration, numberedKey(0), 5, WithValues)
			expect.Error(t, err, nil)
			same(t, "the mended value", kv.Value, own)
		}
	}
}

func TestMendingAVersionThatIsGoneIsNoDamage(t *testing.T) {
	store := storeWithDamagedValues(t, 1, PlainValue([]byte("v")))
	gone := &DamagedValue{Generation: FirstGeneration, Key: numberedKey(0), Revision: 3}
	expect.Error(t, store.Mend(gone, PlainValue([]byte("v"))), ErrDiscarded)
}

func TestADigestListsEachDamagedValueOnceUpToABound(t *testing.T) {
	for _, keys := range []int{3, maxDamagedValues + 1} {
		store := storeWithDamagedValues(t, keys, PlainValue([]byte("v")))
		for range 2 {
			usage, _, err := store.Digest(StoredSpan{Generation: FirstGeneration}, NeverCompacted, 2)
			_, ok := errors.AsType[*DamagedValue](err)
			expect.Equal(t, "the digest reports the damage", ok, true)
			expect.Equal(t, "the keys that it has counted", usage.Keys, int64(keys))
			expect.Equal(t, "listed values", len(store.DamagedValues()), min(keys, maxDamagedValues))
		}
		store.Forget(store.DamagedValues()[1])
		expect.Equal(t, "listed values after one is forgotten", len(store.DamagedValues()), min(keys, maxDamagedValues)-1)
	}
}
