package ledger

import (
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// The first byte of each part of an encoded ledger. The values are stored.
const (
	partDirectory byte = iota
	partWatermark
	partWrite
	partUpdate
)

// Encode writes the ledger as parts that can each be decoded alone, and calls
// part for the writer of each. There is at least one. The changes that the
// regions have committed are left out of the tail.
func (l *Ledger) Encode(part func() *wire.Writer) {
	updates := []Update{l.lastIDs}
	for _, m := range l.merges {
		updates = append(updates, m)
	}
	for _, s := range l.stores {
		updates = append(updates, s)
	}
	for _, u := range updates {
		w := part()
		w.Byte(partUpdate)
		u.Encode(w)
	}
	for span, d := range l.directory.Within(mvcc.Span{}) {
		w := part()
		w.Byte(partDirectory)
		span.Encode(w)
		d.Encode(w)
	}
	for span, receipt := range l.watermarks.Within(mvcc.Span{}) {
		w := part()
		w.Byte(partWatermark)
		span.Encode(w)
		encodeReceipt(w, receipt)
		for write := range l.Tail.Writes(span) {
			if write.Modified > receipt.Through {
				w := part()
				w.Byte(partWrite)
				write.Encode(w)
			}
		}
	}
}

// DecodePart adds one part of an encoded ledger to a ledger that came from New and has no clones yet.
func (l *Ledger) DecodePart(r *wire.Reader) {
	switch r.Byte() {
	case partDirectory:
		l.directory.Set(mvcc.DecodeSpan(r).Clone(), multiregion.DecodeDescriptor(r))
	case partWatermark:
		span, receipt := mvcc.DecodeSpan(r).Clone(), decodeReceipt(r)
		l.watermarks.Set(span, receipt)
		l.dropped.Set(span, receipt.Through)
	case partWrite:
		l.Tail.Add(new(mvcc.DecodeWrite(r)))
	case partUpdate:
		if u := DecodeUpdate(r); u != nil {
			u.apply(l)
		}
	default:
		r.Fail()
	}
}

func encodeReceipt(w *wire.Writer, receipt Receipt) {
	receipt.Encode(w) // the watermark
	w.Uint(uint64(receipt.Region))
	receipt.Entry.Encode(w)
}

func decodeReceipt(r *wire.Reader) Receipt {
	return Receipt{multiregion.DecodeWatermark(r), multiregion.RegionID(r.Uint()), raftimpl.DecodePosition(r)}
}
