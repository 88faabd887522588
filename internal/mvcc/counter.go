package mvcc

import (
	"bytes"
	"cmp"
	"slices"
	"sync"

	"github.com/tidwall/btree"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

const (
	// blockKeys is the number of keys in a new block, and so about what a count scans at each end of its span.
	blockKeys = 256
	// blockDeltas is how many creations and deletions a block remembers.
	blockDeltas = 64
)

// Counter counts the keys of a StoredSpan without scanning them all. Kubernetes pages through
// large ranges at one revision, and each page carries the count of all the rest.
//
// The counter divides the keys into blocks as they are first counted, and caches each block's
// count. Writes keep those counts current. A count then adds up the blocks that its span
// covers, and scans only the rest. Any goroutine may use a Counter.
type Counter struct {
	store      *Store
	generation Generation

	mu sync.Mutex
	// through is the last revision that Note was given.
	through Revision
	// blocks do not overlap, and may leave gaps. The tree is nil until there is one.
	blocks *btree.BTreeG[*block]
}

// block is the cached count of a span of keys. The Counter's lock guards it.
type block struct {
	span Span
	// keys is the count at the Counter's through.
	keys int64
	// deltas are all creations and deletions after since. Undoing them gives the count at any
	// revision from since on.
	since  Revision
	deltas []delta
	// older is the count at one revision before since: the last that was asked for.
	older KeyCount
}

// delta is the creation or the deletion of one key.
type delta struct {
	at       Revision
	keyDelta int64
}

// NewCounter returns a counter for keys of a generation whose writes are stored up to through.
func (s *Store) NewCounter(g Generation, through Revision) *Counter {
	return &Counter{store: s, generation: g, through: through}
}

// Note updates the counts. It must be given all writes to the counted keys since the last
// call, once they are stored.
func (c *Counter) Note(writes []Write, through Revision) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.through = through
	if c.blocks == nil {
		return
	}
	for i := range writes {
		w := &writes[i]
		if w.keyDelta() == 0 {
			continue
		}
		b := c.blockFrom(w.Key)
		if b == nil || !b.span.Contains(w.Key) {
			continue
		}
		b.take(delta{w.Modified, w.keyDelta()})
		if !b.worthKeeping() {
			c.blocks.Delete(b)
		}
	}
}

// worthKeeping is true of every block in the tree. Its lower bound keeps the number of blocks
// in proportion to the keys that exist. Its upper bound limits the scan of a block that a
// count covers in part.
func (b *block) worthKeeping() bool { return b.keys >= blockKeys/8 && b.keys <= 8*blockKeys }

func (b *block) take(d delta) {
	b.keys += d.keyDelta
	b.deltas = append(b.deltas, d)
	if len(b.deltas) > blockDeltas {
		// Writes come in key order, so the deltas are not sorted by revision.
		slices.SortFunc(b.deltas, func(x, y delta) int { return cmp.Compare(x.at, y.at) })
		b.since = max(b.since, b.deltas[blockDeltas/2].at)
		b.deltas = slices.Delete(b.deltas, 0, blockDeltas/2+1)
	}
}

func (b *block) keysAt(at Revision) (keys int64, known bool) {
	if at < b.since {
		return b.older.Keys, b.older.AsOf == at
	}
	keys = b.keys
	for _, d := range b.deltas {
		if d.at > at {
			keys -= d.keyDelta
		}
	}
	return keys, true
}

// blockFrom returns the first block that ends after key, or nil.
func (c *Counter) blockFrom(key []byte) (found *block) {
	if c.blocks != nil {
		c.blocks.Ascend(&block{span: Span{End: successor(key)}}, func(b *block) bool {
			found = b
			return false
		})
	}
	return found
}

// Count returns the number of keys in span at a revision that has been noted.
func (c *Counter) Count(span Span, at Revision) (total int64, err error) {
	for more := !span.Empty(); more && err == nil; {
		var keys int64
		var counted Span
		keys, counted, err = c.countSome(span, at)
		total += keys
		span, more = span.Beyond(counted)
	}
	return total, err
}

// countSome counts some first part of span, and returns which. That is a run of blocks whose
// counts are known, if span starts with one. Otherwise it scans, within one block or within
// one gap between blocks.
func (c *Counter) countSome(span Span, at Revision) (keys int64, counted Span, err error) {
	c.mu.Lock()
	through, next := c.through, c.blockFrom(span.Start)
	keys, counted, known := c.sumBlocks(next, span, at)
	c.mu.Unlock()

	switch {
	case known:
		return keys, counted, nil
	case next == nil || !next.span.Overlaps(span):
		return c.fillGap(span, false, at, through)
	case !next.span.Contains(span.Start):
		return c.fillGap(Span{span.Start, next.span.Start}, true, at, through)
	}
	counted = next.span.Intersect(span)
	keys, _, err = c.scan(counted, at, 0)
	if err == nil && counted.Equal(next.span) {
		c.mu.Lock()
		next.older = KeyCount{Keys: keys, AsOf: at}
		c.mu.Unlock()
	}
	return keys, counted, err
}

// sumBlocks adds up the adjacent blocks from span's start on, for as long as they lie within
// span and know their count at the revision. It needs the lock.
func (c *Counter) sumBlocks(first *block, span Span, at Revision) (total int64, counted Span, some bool) {
	if first == nil {
		return 0, counted, false
	}
	counted = Span{span.Start, span.Start}
	c.blocks.Ascend(first, func(b *block) bool {
		keys, known := b.keysAt(at)
		if !known || !bytes.Equal(b.span.Start, counted.End) || !span.covers(b.span) {
			return false
		}
		total += keys
		counted.End = b.span.End
		some = true
		return true
	})
	return total, counted, some
}

// fillGap counts the start of a gap between blocks, up to blockKeys keys. It offers the result
// as a new block if it got that many, or if the gap ends at a block.
func (c *Counter) fillGap(gap Span, endsAtBlock bool, at, through Revision) (keys int64, counted Span, err error) {
	latest, counted, err := c.scan(gap, through, blockKeys)
	keys = latest
	if err == nil && at != through {
		keys, _, err = c.scan(counted, at, 0)
	}
	if err != nil || (counted.Equal(gap) && !endsAtBlock) {
		return keys, counted, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	// If writes were noted during the scan, the count is already out of date.
	if c.through == through {
		c.add(&block{span: counted.Clone(), keys: latest, since: through, older: KeyCount{Keys: keys, AsOf: at}})
	}
	return keys, counted, nil
}

// add keeps a new block, unless a concurrent count has added one that overlaps it. A block
// that is too small is joined with the adjacent one after it. It needs the lock.
func (c *Counter) add(b *block) {
	next := c.blockFrom(b.span.Start)
	if next != nil && next.span.Overlaps(b.span) {
		return
	}
	if !b.worthKeeping() && next != nil && bytes.Equal(next.span.Start, b.span.End) {
		c.blocks.Delete(next)
		b.span.End = next.span.End
		b.keys += next.keys
		older, known := next.keysAt(b.older.AsOf)
		b.older.Keys += older
		if !known {
			b.older = KeyCount{}
		}
	}
	if !b.worthKeeping() {
		return
	}
	if c.blocks == nil {
		less := func(a, b *block) bool { return bytes.Compare(a.span.End, b.span.End) < 0 }
		c.blocks = btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})
	}
	c.blocks.Set(b)
}

// scan counts span's keys, but no more than limit if that is not zero. counted is the part that it covered.
func (c *Counter) scan(span Span, at Revision, limit int64) (keys int64, counted Span, err error) {
	counted = span
	err = c.store.engine.Scan(StoredSpan{span, c.generation}.keys(), engine.Version(at), func(e engine.Entry) bool {
		if limit > 0 && keys == limit {
			counted.End = bytes.Clone(e.Key)
			return false
		}
		keys++
		return true
	})
	return keys, counted, err
}
