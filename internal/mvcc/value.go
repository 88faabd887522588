package mvcc

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/klauspost/compress/s2"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// Only a value whose size lies between these is compressed. The upper bound is also
// the most that a few bytes, however they came about, can make a reader allocate.
const (
	minCompressedBytes = 128
	maxCompressedBytes = 64 << 20
)

// Value is a key's value in one of three forms: plain, compressed, or left out by a read
// that did not need it. A value is compressed once, by the member that takes the request, and
// expanded only when its bytes are needed. The zero value is empty. Its bytes never change.
type Value struct {
	// stored is the plain bytes if it has size of them, an S2 block if it has fewer, and empty if the value was left out.
	stored []byte
	size   int64
}

// PlainValue returns a value that shares its bytes.
func PlainValue(plain []byte) Value { return Value{plain, int64(len(plain))} }

var compressionBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Compress returns a compressed copy if that saves an eighth, and otherwise PlainValue.
func Compress(plain []byte) Value {
	if len(plain) < minCompressedBytes || len(plain) > maxCompressedBytes || looksRandom(plain) {
		return PlainValue(plain)
	}
	buffer := compressionBuffers.Get().(*[]byte)
	defer compressionBuffers.Put(buffer)
	*buffer = s2.Encode((*buffer)[:cap(*buffer)], plain)
	if len(*buffer) > len(plain)-len(plain)/8 {
		return PlainValue(plain)
	}
	return Value{bytes.Clone(*buffer), int64(len(plain))}
}

// looksRandom recognizes encrypted or compressed bytes from an even sample of them, in a small
// part of the time that S2 takes to give up. Of 128 random bytes about 101 differ, give or take
// four. Text and protobuf have about half as many.
func looksRandom(plain []byte) bool {
	const samples, leastDistinct = minCompressedBytes, 90
	var seen [256]bool
	distinct := 0
	for i := range samples {
		if b := plain[i*len(plain)/samples]; !seen[b] {
			seen[b] = true
			distinct++
		}
	}
	return distinct >= leastDistinct
}

// Compressed returns the value compressed, if it is plain and that pays.
func (v Value) Compressed() Value {
	if int64(len(v.stored)) < v.size {
		return v
	}
	return Compress(v.stored)
}

// newValue puts a value together from its parts as they were stored or sent, and reports whether they fit.
func newValue(stored []byte, size int64) (v Value, ok bool) {
	v = Value{stored, size}
	if !v.IsCompressed() {
		return v, size >= int64(len(stored))
	}
	claimed, err := s2.DecodedLen(stored)
	return v, err == nil && int64(claimed) == size && size <= maxCompressedBytes
}

// Size is the length of the plain bytes, whatever the form.
func (v Value) Size() int64 { return v.size }

// StoredSize is the bytes that the value takes in its present form.
func (v Value) StoredSize() int { return len(v.stored) }

// IsCompressed reports whether Bytes has to expand the value.
func (v Value) IsCompressed() bool { return len(v.stored) > 0 && int64(len(v.stored)) < v.size }

// Bytes returns the plain bytes, which nobody may change. They are nil if the value was left out.
func (v Value) Bytes() ([]byte, error) {
	if !v.IsCompressed() {
		return v.stored, nil
	}
	plain, err := s2.Decode(nil, v.stored)
	if err != nil {
		return nil, fmt.Errorf("expanding a value: %w: %w", err, wire.ErrMalformed)
	}
	return plain, nil
}

// expandedSize is the length of what Bytes returns.
func (v Value) expandedSize() int64 {
	if len(v.stored) == 0 {
		return 0
	}
	return v.size
}

// LeftOut returns a value that has only the size.
func (v Value) LeftOut() Value { return Value{size: v.size} }
