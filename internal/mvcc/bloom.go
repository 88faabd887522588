package mvcc

import (
	"hash/maphash"
	"sync/atomic"
)

// keysPerWord lets about 2% of absent keys through a Bloom filter that is full.
const keysPerWord = 4

var bloomFilterSeed = maphash.MakeSeed()

// bloomFilter is a Bloom filter that keeps each key in one word, so that a look costs one cache miss.
// It only ever gains keys, so copies may share the words. The zero value lets every key through.
type bloomFilter struct {
	words []atomic.Uint64
	// room is how many more keys it was made for.
	room int
}

func newBloomFilter(keys int) bloomFilter {
	return bloomFilter{words: make([]atomic.Uint64, keys/keysPerWord+1), room: keys}
}

func (s *bloomFilter) locate(key []byte) (word *atomic.Uint64, bits uint64) {
	h := maphash.Bytes(bloomFilterSeed, key)
	return &s.words[(h>>12)%uint64(len(s.words))], 1<<(h&63) | 1<<(h>>6&63)
}

func (s *bloomFilter) add(key []byte) {
	word, bits := s.locate(key)
	word.Or(bits)
	s.room--
}

func (s *bloomFilter) mayHave(key []byte) bool {
	if s.words == nil {
		return true
	}
	word, bits := s.locate(key)
	return word.Load()&bits == bits
}
