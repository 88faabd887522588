package mvcc

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// The decoders here return keys and values that share the bytes of their input.

// Encode appends the revision to w.
func (rev Revision) Encode(w *wire.Writer) { w.Int(int64(rev)) }

// DecodeRevision reads what Revision.Encode wrote.
func DecodeRevision(r *wire.Reader) Revision { return Revision(r.Int()) }

// Encode appends the span to w.
func (s Span) Encode(w *wire.Writer) {
	w.Bytes(s.Start)
	w.Bytes(s.End)
}

// DecodeSpan reads what Span.Encode wrote.
func DecodeSpan(r *wire.Reader) Span { return Span{Start: r.Bytes(), End: r.Bytes()} }

// Encode appends the version to w.
func (kv *KeyValue) Encode(w *wire.Writer) {
	w.Bytes(kv.Key)
	w.Bytes(kv.Value)
	kv.Created.Encode(w)
	kv.Modified.Encode(w)
	w.Int(kv.Version)
	w.Int(int64(kv.Lease))
	w.Int(kv.omitted)
}

// DecodeKeyValue reads what KeyValue.Encode wrote.
func DecodeKeyValue(r *wire.Reader) KeyValue {
	return KeyValue{
		Key:      r.Bytes(),
		Value:    r.Bytes(),
		Created:  DecodeRevision(r),
		Modified: DecodeRevision(r),
		Version:  r.Int(),
		Lease:    LeaseID(r.Int()),
		omitted:  r.Int(),
	}
}

// Encode appends the write to w.
func (write *Write) Encode(w *wire.Writer) {
	write.KeyValue.Encode(w)
	w.Int(write.ReplacedSize)
	w.Int(int64(write.ReplacedLease))
}

// DecodeWrite reads what Write.Encode wrote.
func DecodeWrite(r *wire.Reader) Write {
	return Write{KeyValue: DecodeKeyValue(r), ReplacedSize: r.Int(), ReplacedLease: LeaseID(r.Int())}
}

// EncodeWrites appends a count and the writes. It grows w once beforehand, since there may be millions.
func EncodeWrites(w *wire.Writer, writes []Write) {
	const usualNumbersBytes = 24
	size := 0
	for i := range writes {
		size += len(writes[i].Key) + len(writes[i].Value) + usualNumbersBytes
	}
	*w = slices.Grow(*w, size)
	w.Count(len(writes))
	for i := range writes {
		writes[i].Encode(w)
	}
}

// DecodeWrites reads what EncodeWrites wrote.
func DecodeWrites(r *wire.Reader) []Write {
	const smallestWrite = 9
	n := r.Count()
	if n > r.Len()/smallestWrite {
		r.Fail()
		return nil
	}
	writes := make([]Write, n)
	for i := range writes {
		writes[i] = DecodeWrite(r)
	}
	return writes
}
