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

// Encode appends the version to w, with its value in the form that it has. A node of format 1 cannot read a compressed one.
func (kv *KeyValue) Encode(w *wire.Writer) {
	w.Bytes(kv.Key)
	w.Bytes(kv.Value.stored)
	kv.Created.Encode(w)
	kv.Modified.Encode(w)
	w.Int(kv.Version)
	w.Int(int64(kv.Lease))
	w.Int(kv.Value.size - int64(len(kv.Value.stored)))
}

// DecodeKeyValue reads what KeyValue.Encode wrote.
func DecodeKeyValue(r *wire.Reader) KeyValue {
	key, stored := r.Bytes(), r.Bytes()
	kv := KeyValue{Key: key, Created: DecodeRevision(r), Modified: DecodeRevision(r), Version: r.Int(), Lease: LeaseID(r.Int())}
	if value, ok := newValue(stored, int64(len(stored))+r.Int()); ok {
		kv.Value = value
	} else {
		r.Fail()
	}
	return kv
}

// EncodePlain is Encode with the value expanded, for a checksum that must not depend on how the value is stored.
func (kv KeyValue) EncodePlain(w *wire.Writer) error {
	plain, err := kv.Value.Bytes()
	kv.Value = PlainValue(plain)
	kv.Encode(w)
	return err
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
		size += int(writes[i].StoredSize()) + usualNumbersBytes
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
