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
	// blockKeys is the size of a new block, and so what an edge of a count costs to scan.
	blockKeys = 256
	// blockSteps is how many creations and deletions a block remembers.
	blockSteps = 64
)

// Counter counts an extent's keys without scanning them all. Kubernetes pages
// through large ranges at one revision, and each page carries the count of all
// the rest. The counter caches the counts of blocks of keys as they are first
// needed, and writes keep them current. Any goroutine may use it.
type Counter struct {
	store      *Store
	generation Generation

	mu      sync.Mutex
	through Revision              // the last revision noted
	blocks  *btree.BTreeG[*block] // disjoint, with gaps; nil until there is one
}

type block struct {
	span Span
	keys int64 // at the counter's through
	// steps are all creations and deletions after since.
	since Revision
	steps []step
	// older is the count at the last revision before since that was asked for.
	older KeyCount
}

type step struct {
	at     Revision
	growth int64
}

// NewCounter counts an extent whose writes up to through are stored.
func (s *Store) NewCounter(g Generation, through Revision) *Counter {
	return &Counter{store: s, generation: g, through: through}
}

// Note takes all the extent's writes since the last call, once they are stored.
func (c *Counter) Note(writes []Write, through Revision) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.through = through
	if c.blocks == nil {
		return
	}
	for i := range writes {
		w := &writes[i]
		if w.growth() == 0 {
			continue
		}
		b := c.blockFrom(w.Key)
		if b == nil || !b.span.Contains(w.Key) {
			continue
		}
		b.take(step{w.Modified, w.growth()})
		if !b.worthKeeping() {
			c.blocks.Delete(b)
		}
	}
}

// worthKeeping holds of every block. It bounds their number by the keys that
// exist, and what an edge of a count has to scan.
func (b *block) worthKeeping() bool { return b.keys >= blockKeys/8 && b.keys <= 8*blockKeys }

func (b *block) take(s step) {
	b.keys += s.growth
	b.steps = append(b.steps, s)
	if len(b.steps) > blockSteps {
		// Writes come in key order, so the steps are not sorted by revision.
		slices.SortFunc(b.steps, func(x, y step) int { return cmp.Compare(x.at, y.at) })
		b.since = max(b.since, b.steps[blockSteps/2].at)
		b.steps = slices.Delete(b.steps, 0, blockSteps/2+1)
	}
}

func (b *block) keysAt(at Revision) (keys int64, known bool) {
	if at < b.since {
		return b.older.Keys, b.older.AsOf == at
	}
	keys = b.keys
	for _, s := range b.steps {
		if s.at > at {
			keys -= s.growth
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

// countSome counts a first part of span: a run of known blocks, or else
// one block or one stretch without a block, by scanning.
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
		total, counted.End, some = total+keys, b.span.End, true
		return true
	})
	return total, counted, some
}

// fillGap counts the start of a stretch that has no block, and keeps the count
// if it has a block's keys, or ends at a block.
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
	if c.through == through {
		c.add(&block{span: counted.Clone(), keys: latest, since: through, older: KeyCount{Keys: keys, AsOf: at}})
	}
	return keys, counted, nil
}

// add keeps a new block, unless another count has been there meanwhile. One
// that is too small takes in the block after it.
func (c *Counter) add(b *block) {
	next := c.blockFrom(b.span.Start)
	if next != nil && next.span.Overlaps(b.span) {
		return
	}
	if !b.worthKeeping() && next != nil && bytes.Equal(next.span.Start, b.span.End) {
		c.blocks.Delete(next)
		b.span.End, b.keys = next.span.End, b.keys+next.keys
		older, known := next.keysAt(b.older.AsOf)
		if b.older.Keys += older; !known {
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

// scan counts span's keys, but no more than limit if that is not zero.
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
