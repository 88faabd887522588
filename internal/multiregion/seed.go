package multiregion

import (
	"bytes"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Seed divides the versions in a new store's first generation into regions of
// about regionBytes, each on every founder, and returns their ledger. Founders
// that start from the same versions come to the same regions.
func Seed(store *mvcc.Store, founders []raftimpl.NodeID, watermark Watermark, regionBytes int64) (*Ledger, error) {
	last := &piece{StoredSpan: mvcc.StoredSpan{Generation: mvcc.FirstGeneration}, Watermark: watermark}
	pieces := []*piece{last}
	err := store.MeasureKeys(last.StoredSpan, watermark.Compacted, watermark.Through, func(key []byte, u mvcc.Usage) bool {
		if last.usage.Bytes >= regionBytes {
			last.Span.End = bytes.Clone(key)
			last = &piece{StoredSpan: mvcc.StoredSpan{Span: mvcc.Span{Start: last.Span.End}, Generation: last.Generation}, Watermark: watermark}
			pieces = append(pieces, last)
		}
		last.usage.Add(u)
		return true
	})
	if err != nil {
		return nil, err
	}

	ledger := NewLedger(founders)
	for i, p := range pieces {
		d := firstDescriptor(founders)
		d.ID, d.Span = firstRegion+RegionID(i), p.Span
		s := &state{Descriptor: d, serial: 1, applied: Origin, pieces: []*piece{p}}
		if _, err := store.SetRecords(s.record()); err != nil {
			return nil, err
		}
		ledger.directory.Set(d.Span, d)
		ledger.watermarks.Set(d.Span, receipt{watermark, d.ID, Origin})
		ledger.dropped.Set(d.Span, watermark.Through)
		ledger.lastRegion = d.ID
	}
	return ledger, nil
}
