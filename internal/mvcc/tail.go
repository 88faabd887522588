package mvcc

import (
	"bytes"
	"iter"
	"math"

	"github.com/tidwall/btree"
)

const (
	maxRevision Revision = math.MaxInt64
	// bloomFilterWrites is the length from which a tail has a Bloom filter. A shorter one is as cheap to search.
	bloomFilterWrites = 64
)

// Tail is recent writes in memory, sorted by key and then newest first. A member keeps
// committed writes in one until their region has stored them.
//
// For each key it holds every write since some revision, so a version found here hides any
// that is stored elsewhere. Only its owner may change or clone it. Any goroutine may read a
// clone that nobody changes.
type Tail struct {
	writes *btree.BTreeG[*Write]
	memory int64
	// last is where the last write went. It speeds up a large change, whose writes come in key order.
	last btree.PathHint
	// filter spares the search of the tree for most keys that are not here.
	filter bloomFilter
}

// NewTail returns an empty tail.
func NewTail() *Tail {
	less := func(a, b *Write) bool {
		if c := bytes.Compare(a.Key, b.Key); c != 0 {
			return c < 0
		}
		return a.Modified > b.Modified
	}
	return &Tail{writes: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true, Degree: 16})}
}

// Clone returns an independent copy in constant time.
func (t *Tail) Clone() *Tail {
	return &Tail{writes: t.writes.Copy(), memory: t.memory, filter: t.filter}
}

// Len is the number of writes.
func (t *Tail) Len() int { return t.writes.Len() }

// Memory estimates the bytes that the tail holds on to.
func (t *Tail) Memory() int64 { return t.memory }

// Add inserts a write, which must not change afterwards.
func (t *Tail) Add(w *Write) {
	t.writes.SetHint(w, &t.last)
	t.memory += w.Memory()
	if t.filter.room > 0 {
		t.filter.add(w.Key)
	} else {
		t.renewBloomFilter()
	}
}

// renewBloomFilter replaces a full filter. The new one lacks the keys that have been removed,
// and has room for three times as many more as are here.
func (t *Tail) renewBloomFilter() {
	t.filter = bloomFilter{}
	if t.Len() >= bloomFilterWrites {
		t.filter = newBloomFilter(4 * t.Len())
		for w := range t.Writes(Span{}) {
			t.filter.add(w.Key)
		}
	}
}

// Remove takes out a write that was added.
func (t *Tail) Remove(w *Write) {
	t.writes.DeleteHint(w, &t.last)
	t.memory -= w.Memory()
}

// Drop removes the writes to span at or below through.
func (t *Tail) Drop(span Span, through Revision) {
	dropped := 0
	for w := range t.Writes(span) {
		if w.Modified <= through {
			dropped++
		}
	}
	// Usually nearly the whole tail is dropped, and it is then cheaper to build a new one from the rest.
	if dropped > t.Len()/2 {
		rest := NewTail()
		rest.filter = t.filter
		for w := range t.Writes(Span{}) {
			if w.Modified > through || !span.Contains(w.Key) {
				rest.writes.Load(w)
				rest.memory += w.Memory()
			}
		}
		*t = *rest
		return
	}
	taken := make([]*Write, 0, dropped)
	for w := range t.Writes(span) {
		if w.Modified <= through {
			taken = append(taken, w)
		}
	}
	for _, w := range taken {
		t.Remove(w)
	}
}

// Writes yields every write to span, in the tail's order.
func (t *Tail) Writes(span Span) iter.Seq[*Write] {
	return func(yield func(*Write) bool) {
		t.writes.Ascend(searchKey(span.Start, maxRevision), func(w *Write) bool {
			return span.endsAfter(w.Key) && yield(w)
		})
	}
}

// get returns the newest write to key at or below at, or nil.
func (t *Tail) get(key []byte, at Revision) *Write {
	if t.writes.Len() == 0 || !t.filter.mayHave(key) {
		return nil
	}
	if w := t.seek(key, at); w != nil && bytes.Equal(w.Key, key) {
		return w
	}
	return nil
}

// first finds the lowest key of span that has a write at or below at, and returns the newest
// such write, or nil. It seeks, so its cost does not grow with the number of a key's versions.
func (t *Tail) first(span Span, at Revision) *Write {
	for key := span.Start; ; {
		w := t.seek(key, at)
		if w == nil || !span.endsAfter(w.Key) {
			return nil
		}
		if w.Modified <= at {
			return w
		}
		key = w.Key
	}
}

// seek returns the first write that is not before key's version at in the tail's order, or nil.
func (t *Tail) seek(key []byte, at Revision) (found *Write) {
	t.writes.Ascend(searchKey(key, at), func(w *Write) bool {
		found = w
		return false
	})
	return found
}

func searchKey(key []byte, at Revision) *Write {
	return &Write{KeyValue: KeyValue{Key: key, Modified: at}}
}
