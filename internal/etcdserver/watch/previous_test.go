package watch

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func TestOnlyTheVersionJustBeforeIsTakenForThePreviousOne(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	values := make([]byte, previousBytes/4)
	var cache previousCache
	latest := map[string]*mvcc.KeyValue{}
	hits := 0
	for rev := mvcc.Revision(2); rev < 5000; rev++ {
		key := fmt.Sprint(r.IntN(12))
		before := latest[key]
		kv := &mvcc.KeyValue{Key: []byte(key), Value: mvcc.PlainValue(values[:r.IntN(len(values))]), Created: rev, Modified: rev, Version: 1}
		latest[key] = kv
		switch {
		case before == nil:
		case r.IntN(5) == 0:
			kv, latest[key] = &mvcc.KeyValue{Key: kv.Key, Modified: rev}, nil
		default:
			kv.Created, kv.Version = before.Created, before.Version+1
		}
		// No watcher wants some of the writes.
		if r.IntN(4) == 0 {
			continue
		}
		if got := cache.replace(kv); got != nil {
			if hits++; got != before {
				t.Fatalf("the version before revision %d was taken to be that of revision %d", rev, got.Modified)
			}
		}
		if cache.bytes > previousBytes || len(cache.byKey) != cache.byAge.Len() {
			t.Fatalf("the cache has %d bytes, %d keys and %d versions", cache.bytes, len(cache.byKey), cache.byAge.Len())
		}
	}
	if hits < 500 {
		t.Errorf("only %d versions were remembered", hits)
	}
}
