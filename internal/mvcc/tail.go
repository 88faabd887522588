package mvcc

import (
	"bytes"
	"iter"
	"math"

	"github.com/tidwall/btree"
)

const (
	endOfTime Revision = math.MaxInt64
	// writeOverhead is the memory that a write takes besides its key and value.
	writeOverhead = 160
	// sievedWrites is the length from which a search of the tree costs more than a Bloom filter.
	sievedWrites = 64
)

// Tail is recent writes, sorted by key and then newest first. For each key it
// holds every write since some revision, so a version found here hides
// whatever lies beneath. Only its owner may change or clone it; any goroutine
// may read a clone that nobody changes.
type Tail struct {
	writes *btree.BTreeG[*Write]
	memory int64
	// last is where the last write went. A large change comes in key order.
	last btree.PathHint
	// keys spares the search for most keys that are not here.
	keys bloomFilter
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
func (t *Tail) Clone() *Tail { return &Tail{writes: t.writes.Copy(), memory: t.memory, keys: t.keys} }

// Len is the number of writes.
func (t *Tail) Len() int { return t.writes.Len() }

// Memory estimates the bytes that the tail holds on to.
func (t *Tail) Memory() int64 { return t.memory }

// Memory estimates the bytes that the write takes in a tail.
func (w *Write) Memory() int64 { return w.Size() + writeOverhead }

// DeletionMemory is the Memory of a write that deletes key.
func DeletionMemory(key []byte) int64 { return int64(len(key)) + writeOverhead }

// Add inserts a write, which must not change afterwards.
func (t *Tail) Add(w *Write) {
	t.writes.SetHint(w, &t.last)
	t.memory += w.Memory()
	if t.keys.room > 0 {
		t.keys.add(w.Key)
	} else {
		t.renewBloomFilter()
	}
}

// renewBloomFilter forgets the keys that have left, and makes room for three times as many as are here.
func (t *Tail) renewBloomFilter() {
	if t.keys = (bloomFilter{}); t.Len() >= sievedWrites {
		t.keys = newBloomFilter(4 * t.Len())
		for w := range t.Writes(Span{}) {
			t.keys.add(w.Key)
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
	going := 0
	for w := range t.Writes(span) {
		if w.Modified <= through {
			going++
		}
	}
	// Usually nearly all of it goes, and building the rest anew is cheaper.
	if going > t.Len()/2 {
		rest := NewTail()
		rest.keys = t.keys
		for w := range t.Writes(Span{}) {
			if w.Modified > through || !span.Contains(w.Key) {
				rest.writes.Load(w)
				rest.memory += w.Memory()
			}
		}
		*t = *rest
		return
	}
	taken := make([]*Write, 0, going)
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
		t.writes.Ascend(place(span.Start, endOfTime), func(w *Write) bool {
			return span.endsAfter(w.Key) && yield(w)
		})
	}
}

// get returns the newest write to key at or below at, or nil.
func (t *Tail) get(key []byte, at Revision) *Write {
	if t.writes.Len() == 0 || !t.keys.mayHave(key) {
		return nil
	}
	if w := t.seek(key, at); w != nil && bytes.Equal(w.Key, key) {
		return w
	}
	return nil
}

// first returns the newest write at or below at to the lowest key of span that
// has one, or nil. It seeks, so a key's many versions cost nothing.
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

func (t *Tail) seek(key []byte, at Revision) (found *Write) {
	t.writes.Ascend(place(key, at), func(w *Write) bool {
		found = w
		return false
	})
	return found
}

func place(key []byte, at Revision) *Write {
	return &Write{KeyValue: KeyValue{Key: key, Modified: at}}
}
