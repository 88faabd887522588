package engine

import (
	"encoding/binary"
	"math"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// A payload is what a record holds of an entry: the suffix if the key is long, then the
// Meta if there is any, and then the value or a reference to it.

// appendPayloadStart appends all of the payload that precedes the value, and returns the record's flags.
func appendPayloadStart(w *wire.Writer, e *Entry) recordFlags {
	if len(e.Key) > maxPlainKey {
		w.Bytes(e.Key[maxPlainKey:])
	}
	switch {
	case e.Deleted:
		return flagDeleted
	case len(e.Meta) > 0:
		w.Bytes(e.Meta)
		return flagMeta
	default:
		return 0
	}
}

// parsePayload fills in an entry that is no deletion, with bytes of the payload.
func parsePayload(e *Entry, storedKey, payload []byte, flags recordFlags) error {
	r := wire.NewReader(payload)
	if isLong(storedKey) {
		r.Bytes()
	}
	if flags&flagMeta != 0 {
		e.Meta = r.Bytes()
	}
	if flags&flagRef != 0 {
		e.Ref = decodeRef(r)
	} else {
		e.Value = r.Rest()
	}
	if r.Finish() != nil {
		return damaged(storedKey, "malformed record")
	}
	return nil
}

const maxRefBytes = 3 * binary.MaxVarintLen32

func encodeRef(w *wire.Writer, ref Ref) {
	// The halves are two numbers, which takes fewer bytes than one.
	w.Uint(uint64(ref.ID >> 32))
	w.Uint(uint64(ref.ID & math.MaxUint32))
	w.Uint(uint64(ref.Bytes))
}

func decodeRef(r *wire.Reader) (ref Ref) {
	high, low, bytes := r.Uint(), r.Uint(), r.Uint()
	if max(high, low, bytes) > math.MaxUint32 || bytes == 0 {
		r.Fail()
	}
	return Ref{ID: valuefile.ID(high<<32 | low), Bytes: uint32(bytes)}
}

// refOf returns the reference in a record that has flagRef or flagFiled.
func refOf(storedKey []byte, rec record) (Ref, error) {
	if rec.has(flagRef) {
		var e Entry
		err := parsePayload(&e, storedKey, rec.body, rec.flags)
		return e.Ref, err
	}
	r := wire.NewReader(rec.body)
	if ref := decodeRef(r); r.Finish() == nil {
		return ref, nil
	}
	return Ref{}, damaged(storedKey, "malformed reference")
}

// appendOwner appends the name under which a value file has a version's value.
func appendOwner(dst, storedKey []byte, s stamp) []byte {
	return binary.BigEndian.AppendUint64(append(dst, storedKey...), uint64(s))
}
