package shipper

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// batchBytes is the tail memory at which a batch ends. A revision is never
// divided, so the batch takes all of the one that reaches this size.
const batchBytes = 8 << 20

// findBacklogs returns the regions that have changes to take, in key order. It
// looks only where the tail has keys, so idle regions cost nothing.
func findBacklogs(l *ledger.Ledger) (all []backlog) {
	// The writes come in key order, so the last watermark and region usually fit the next write too.
	var watermarkSpan, regionSpan mvcc.Span
	var receipt ledger.Receipt
	for w := range l.Tail.Writes(mvcc.Span{}) {
		if receipt.Through == 0 || !watermarkSpan.Contains(w.Key) {
			watermarkSpan, receipt = l.WatermarkAt(w.Key)
		}
		if w.Modified <= receipt.Through {
			continue
		}
		if len(all) == 0 || !regionSpan.Contains(w.Key) {
			var region *multiregion.Descriptor
			regionSpan, region = l.RegionAt(w.Key)
			all = append(all, backlog{region: region})
		}
		all[len(all)-1].bytes += w.Memory()
	}
	return all
}

// findUncompacted returns the regions that have yet to take goal's compaction or safe point. It may repeat some.
func findUncompacted(l *ledger.Ledger, goal multiregion.Watermark) (regions []*multiregion.Descriptor) {
	for span, receipt := range l.Watermarks(mvcc.Span{}) {
		if receipt.Compacted < goal.Compacted || receipt.SafePoint < goal.SafePoint {
			for _, region := range l.Directory(span) {
				regions = append(regions, region)
			}
		}
	}
	return regions
}

// nextBatch returns the oldest changes that a region has yet to take, as a batch
// toward goal. waiting is the memory of all that it has yet to take, in this batch or not.
func nextBatch(l *ledger.Ledger, region *multiregion.Descriptor, goal multiregion.Watermark) (b *multiregion.Batch, waiting int64) {
	b = &multiregion.Batch{Epoch: region.Epoch, To: goal}
	var writes []*mvcc.Write
	for span, receipt := range l.Watermarks(region.Span) {
		b.From = append(b.From, multiregion.SpanRevision{Span: span, Through: receipt.Through})
		for w := range l.Tail.Writes(span) {
			if w.Modified > receipt.Through {
				writes = append(writes, w)
				waiting += w.Memory()
			}
		}
	}
	if waiting > batchBytes {
		through := lastRevisionToFit(slices.Clone(writes))
		writes = slices.DeleteFunc(writes, func(w *mvcc.Write) bool { return w.Modified > through })
		b.To = multiregion.Watermark{Through: through, Compacted: min(goal.Compacted, through), SafePoint: min(goal.SafePoint, through)}
	}

	// The tail has each key's newest version first, and a batch must have its oldest first.
	b.Writes = make([]mvcc.Write, len(writes))
	keyStart := 0
	for i, w := range writes {
		b.Writes[i] = *w
		if i+1 == len(writes) || !bytes.Equal(writes[i+1].Key, w.Key) {
			slices.Reverse(b.Writes[keyStart : i+1])
			keyStart = i + 1
		}
	}
	return b, waiting
}

// lastRevisionToFit returns the revision at which the writes, oldest first, reach
// batchBytes. They must add up to more than that. It sorts them.
func lastRevisionToFit(writes []*mvcc.Write) (through mvcc.Revision) {
	slices.SortFunc(writes, func(a, b *mvcc.Write) int { return cmp.Compare(a.Modified, b.Modified) })
	for size := int64(0); size < batchBytes; writes = writes[1:] {
		through = writes[0].Modified
		size += writes[0].Memory()
	}
	return through
}
