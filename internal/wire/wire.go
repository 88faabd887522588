// Package wire holds the primitives of our binary formats: varints and
// length-prefixed bytes in a fixed order. Decoding copies nothing, which is
// why the logs and peer messages use it rather than protobuf.
package wire

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed reports bytes that no Writer of this format produced.
var ErrMalformed = errors.New("malformed record")

// Writer is an encoding in progress. Its methods append.
type Writer []byte

// Byte appends one byte.
func (w *Writer) Byte(v byte) { *w = append(*w, v) }

// Uint appends an unsigned varint.
func (w *Writer) Uint(v uint64) { *w = binary.AppendUvarint(*w, v) }

// Int appends a signed varint.
func (w *Writer) Int(v int64) { *w = binary.AppendVarint(*w, v) }

// Count appends the length of a list whose elements follow.
func (w *Writer) Count(n int) { w.Uint(uint64(n)) }

// Bool appends 0 or 1.
func (w *Writer) Bool(v bool) {
	if v {
		w.Byte(1)
	} else {
		w.Byte(0)
	}
}

// Bytes appends the length of v, and then v.
func (w *Writer) Bytes(v []byte) {
	w.Count(len(v))
	*w = append(*w, v...)
}

// Text appends the length of v, and then v.
func (w *Writer) Text(v string) {
	w.Count(len(v))
	*w = append(*w, v...)
}

// Texts appends a list of strings.
func (w *Writer) Texts(list []string) {
	w.Count(len(list))
	for _, v := range list {
		w.Text(v)
	}
}

// Reader decodes what a Writer appended. After the first failure every method
// returns a zero value, so a decoder checks once, with Finish.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader reads from data, which the results of Bytes and Rest alias.
func NewReader(data []byte) *Reader { return &Reader{rest: data} }

// Fail marks the input as malformed, for a value that decodes but makes no sense.
func (r *Reader) Fail() { r.rest, r.failed = nil, true }

// Failed reports whether a read has failed so far.
func (r *Reader) Failed() bool { return r.failed }

// More reports whether any input is left.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Len is the number of bytes left.
func (r *Reader) Len() int { return len(r.rest) }

// Finish returns ErrMalformed if a read failed or input is left over.
func (r *Reader) Finish() error {
	if r.failed || r.More() {
		return ErrMalformed
	}
	return nil
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if !r.More() {
		r.Fail()
		return 0
	}
	v := r.rest[0]
	r.rest = r.rest[1:]
	return v
}

// Bool reads 0 or 1.
func (r *Reader) Bool() bool {
	v := r.Byte()
	if v > 1 {
		r.Fail()
	}
	return v == 1
}

// Uint reads an unsigned varint.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.rest)
	r.skipVarint(n)
	return v
}

// Int reads a signed varint.
func (r *Reader) Int() int64 {
	v, n := binary.Varint(r.rest)
	r.skipVarint(n)
	return v
}

func (r *Reader) skipVarint(n int) {
	if n <= 0 {
		r.Fail()
		return
	}
	r.rest = r.rest[n:]
}

// Count reads the length of a list. Every element takes a byte at least, so a
// length beyond the input fails here, before it can size an allocation.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.rest)) {
		r.Fail()
		return 0
	}
	return int(n)
}

// Bytes reads length-prefixed bytes without copying them. Empty reads as nil.
func (r *Reader) Bytes() []byte {
	n := r.Count()
	if n == 0 {
		return nil
	}
	v := r.rest[:n:n]
	r.rest = r.rest[n:]
	return v
}

// Text reads a length-prefixed string.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Texts reads a list of strings.
func (r *Reader) Texts() (list []string) {
	for range r.Count() {
		list = append(list, r.Text())
	}
	return list
}

// Rest takes all that is left.
func (r *Reader) Rest() []byte {
	v := r.rest
	r.rest = nil
	return v
}
