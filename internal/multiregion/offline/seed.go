// Package offline makes the regions of a new cluster from existing data. Salvage
// gets the keys out of one surviving node, and Seed divides the keys in a new
// store into regions. Neither talks to another node.
package offline

import (
	"bytes"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/multiregion/replica"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Seed divides the versions in a new store's first generation into regions of
// about regionBytes, each with a replica on every founder. It stores the
// replicas' states and returns the ledger that describes them. Founders that
// start from the same versions come to the same regions.
func Seed(store *mvcc.Store, founders []raftimpl.NodeID, watermark multiregion.Watermark, regionBytes int64) (*ledger.Ledger, error) {
	startingAt := func(key []byte) *local.Subrange {
		return &local.Subrange{StoredSpan: mvcc.StoredSpan{Span: mvcc.Span{Start: key}, Generation: mvcc.FirstGeneration}, Watermark: watermark}
	}
	last := startingAt(nil)
	subranges := local.Subranges{last}
	err := store.MeasureKeys(last.StoredSpan, watermark.Compacted, watermark.Through, func(key []byte, u mvcc.Usage) bool {
		if last.Usage.Bytes >= regionBytes {
			last.Span.End = bytes.Clone(key)
			last = startingAt(last.Span.End)
			subranges = append(subranges, last)
		}
		last.Usage.Add(u)
		return true
	})
	if err != nil {
		return nil, err
	}

	regions := make([]*multiregion.Descriptor, len(subranges))
	for i, s := range subranges {
		region := multiregion.FirstDescriptor(founders)
		region.ID += multiregion.RegionID(i)
		region.Span = s.Span
		if _, err := store.SetRecords(replica.InitialRecord(region, s)); err != nil {
			return nil, err
		}
		regions[i] = region
	}
	return ledger.NewSeeded(regions, watermark), nil
}
