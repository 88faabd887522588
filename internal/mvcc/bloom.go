package mvcc

import (
	"hash/maphash"
	"sync/atomic"
)

// keysPerWord sets the filter's size. When it is full, about 2% of absent keys pass it.
const keysPerWord = 4

var bloomFilterSeed = maphash.MakeSeed()

// bloomFilter is a Bloom filter that puts both bits of a key in one word, so that a lookup
// costs one cache miss. Bits are only ever set, and atomically, so the clones of a Tail can
// share the words: another clone's keys only add false positives. The zero value lets every
// key pass.
type bloomFilter struct {
	words []atomic.Uint64
	// room is how many more keys it can take before it is full.
	room int
}

func newBloomFilter(keys int) bloomFilter {
	return bloomFilter{words: make([]atomic.Uint64, keys/keysPerWord+1), room: keys}
}

func (f *bloomFilter) locate(key []byte) (word *atomic.Uint64, bits uint64) {
	h := maphash.Bytes(bloomFilterSeed, key)
	return &f.words[(h>>12)%uint64(len(f.words))], 1<<(h&63) | 1<<(h>>6&63)
}

func (f *bloomFilter) add(key []byte) {
	word, bits := f.locate(key)
	word.Or(bits)
	f.room--
}

func (f *bloomFilter) mayHave(key []byte) bool {
	if f.words == nil {
		return true
	}
	word, bits := f.locate(key)
	return word.Load()&bits == bits
}
