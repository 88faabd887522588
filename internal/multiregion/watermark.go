package multiregion

import (
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Watermark says how much of the journal's changes and compactions a span has
// taken. The ledger has the one that the span's region has committed, each replica
// the one that it has applied, and a Batch the one that it leads to. It moves only
// when the span has something to take, so it may be far below the journal's
// revision although the span lacks nothing.
type Watermark struct {
	// Through is the revision up to which the span holds every change.
	Through mvcc.Revision
	// Compacted is the last compaction that the span's size reflects.
	Compacted mvcc.Revision
	// SafePoint is the GC safe point, the lowest revision that can still be read.
	// It trails Compacted, because responses and events are rebuilt from old versions.
	SafePoint mvcc.Revision
}

// FirstWatermark is the watermark of a cluster that has had no write.
var FirstWatermark = Watermark{Through: mvcc.FirstRevision, Compacted: mvcc.NeverCompacted}

// Max returns the higher of the two watermarks in each field.
func (m Watermark) Max(other Watermark) Watermark {
	return Watermark{max(m.Through, other.Through), max(m.Compacted, other.Compacted), max(m.SafePoint, other.SafePoint)}
}

// Encode appends the watermark to w.
func (m Watermark) Encode(w *wire.Writer) {
	m.Through.Encode(w)
	m.Compacted.Encode(w)
	m.SafePoint.Encode(w)
}

// DecodeWatermark reads what Watermark.Encode wrote.
func DecodeWatermark(r *wire.Reader) Watermark {
	return Watermark{mvcc.DecodeRevision(r), mvcc.DecodeRevision(r), mvcc.DecodeRevision(r)}
}
