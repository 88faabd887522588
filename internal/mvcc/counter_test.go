package mvcc

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
)

// counted is a store of numbered keys, with a counter and a model of which exist at each revision.
type counted struct {
	t       *testing.T
	store   *Store
	spy     *spyEngine
	counter *Counter
	exists  [][]bool
	unnoted []Write
}

func newCounted(t *testing.T, keys int) *counted {
	store, spy := newSpiedStore(t)
	none := make([]bool, keys)
	return &counted{t: t, store: store, spy: spy, counter: store.NewCounter(FirstGeneration, FirstRevision), exists: [][]bool{none, none}}
}

func numberedKey(n int) []byte { return fmt.Appendf(nil, "%06d", n) }

func (c *counted) head() Revision { return Revision(len(c.exists) - 1) }

// set stores a revision in which the keys [from, to) are put or deleted.
func (c *counted) set(from, to int, exists bool) {
	next := slices.Clone(c.exists[c.head()])
	var writes []Write
	for n := from; n < min(to, len(next)); n++ {
		w := Write{KeyValue: KeyValue{Key: numberedKey(n), Modified: c.head() + 1}}
		switch {
		case exists && next[n]:
			w.Version = 2
		case exists:
			w.Version = 1
		case !next[n]:
			continue
		}
		writes, next[n] = append(writes, w), exists
	}
	storeWrites(c.t, c.store, FirstGeneration, writes)
	c.exists, c.unnoted = append(c.exists, next), append(c.unnoted, writes...)
}

// note gives the counter the writes in key order, as a region does.
func (c *counted) note() {
	slices.SortStableFunc(c.unnoted, func(a, b Write) int { return slices.Compare(a.Key, b.Key) })
	c.counter.Note(c.unnoted, c.head())
	c.unnoted = nil
}

// count checks a count, and returns how many keys it scanned.
func (c *counted) count(from, to int, at Revision) int {
	c.t.Helper()
	span, want := Span{Start: numberedKey(from)}, int64(0)
	if to < len(c.exists[at]) {
		span.End = numberedKey(to)
	}
	for _, exists := range c.exists[at][from:min(to, len(c.exists[at]))] {
		if exists {
			want++
		}
	}
	c.spy.scanned = 0
	got, err := c.counter.Count(span, at)
	if err != nil || got != want {
		c.t.Fatalf("[%d, %d) at %d of %d: counted %d, %v, want %d", from, to, at, c.head(), got, err, want)
	}
	return c.spy.scanned
}

func TestCounterIsExactAtOldRevisionsUnderChurn(t *testing.T) {
	const keys = 12 * blockKeys
	eachSeed(t, 5, func(t *testing.T, r *rand.Rand) {
		c := newCounted(t, keys)
		for n := 0; n < keys; n += pick(r, 200, 200, 900) {
			c.set(n, n+150, true)
		}
		for pinned, step := c.head(), 0; step < 50; step++ {
			c.note()
			noted := c.head()
			for range r.IntN(4) {
				from := r.IntN(keys)
				c.set(from, from+pick(r, 1, 5, 30, 70, 400), r.IntN(2) == 0)
			}
			for _, at := range []Revision{noted, pinned, between(r, max(1, noted-5), noted), between(r, 1, noted)} {
				from := pick(r, 0, r.IntN(keys))
				c.count(from, from+1+pick(r, keys, r.IntN(keys)), at)
			}
		}
	})
}

func TestAPagesCountScansOnlyItsEdgesOnceWarm(t *testing.T) {
	const keys = 40 * blockKeys
	r, c := rand.New(rand.NewPCG(1, 0)), newCounted(t, keys)
	c.set(0, keys, true)
	pinned := c.head()
	c.set(100, 110, false)
	c.note()
	c.count(0, keys, pinned)
	for from := 0; from < keys; from += 500 {
		n := r.IntN(keys)
		c.set(n, n+100, r.IntN(2) == 0)
		c.note()
		// Two edges, and the blocks that forgot the pinned revision just now.
		if scanned := c.count(from, keys, pinned); scanned > 5*blockKeys {
			t.Fatalf("the page at key %d scanned %d keys", from, scanned)
		}
	}
}

func TestCounterKeepsNoBlocksForKeysThatAreGone(t *testing.T) {
	const live, rounds = 3 * blockKeys, 30
	c := newCounted(t, live+rounds*blockKeys)
	c.set(0, live, true)
	for head := 0; head < rounds*blockKeys; head += blockKeys {
		c.set(head, head+blockKeys, false)
		c.set(head+live, head+live+blockKeys, true)
		c.note()
		c.count(0, live+rounds*blockKeys, c.head())
	}
	if blocks := c.counter.blocks.Len(); blocks > live/blockKeys+1 {
		t.Fatalf("a queue of %d keys has %d blocks", live, blocks)
	}
}

func TestCountsThatStartEverLowerMakeNeitherManyBlocksNorAHugeOne(t *testing.T) {
	const keys = 12 * blockKeys
	c := newCounted(t, keys)
	c.set(0, keys, true)
	c.note()
	for from := keys - 2*blockKeys; from >= 0; from -= 10 {
		c.count(from, keys, c.head())
		for b := range c.counter.blocks.Scan {
			if b.keys < blockKeys/8 || b.keys > 8*blockKeys {
				t.Fatalf("a block of %d keys", b.keys)
			}
		}
	}
}

func TestCounterCountsWhileWritesAreNoted(t *testing.T) {
	const keys = 6 * blockKeys
	r, c := rand.New(rand.NewPCG(1, 0)), newCounted(t, keys)
	c.store.engine.Engine = c.spy.Engine
	c.set(0, keys, true)
	c.note()
	pinned := c.head()
	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			for from := 0; from < keys; from += 37 {
				if got, err := c.counter.Count(Span{Start: numberedKey(from)}, pinned); err != nil || got != int64(keys-from) {
					t.Errorf("from %d: counted %d, %v", from, got, err)
				}
			}
		})
	}
	for range 100 {
		n := r.IntN(keys)
		c.set(n, n+r.IntN(200), r.IntN(2) == 0)
		c.note()
	}
	readers.Wait()
	c.count(0, keys, c.head())
}

func TestAJoinedBlockCountsOldRevisionsOnlyIfBothPartsCould(t *testing.T) {
	const keys = 2 * blockKeys
	for _, warmedAt := range []Revision{2, 3} {
		c := newCounted(t, keys)
		c.set(0, keys, true)
		c.set(5, 25, false)
		c.note()
		c.count(10, keys, warmedAt)
		// The first count joins the keys below 10 to the block, and the rest read the result.
		for _, at := range []Revision{2, 2, 3} {
			c.count(0, keys, at)
		}
	}
}
