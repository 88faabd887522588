package multiregion

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// batchBytes is the tail memory at which a batch ends, with the revision it has begun.
const batchBytes = 8 << 20

// backlogs returns the regions that have changes to take, in key order. It looks
// only where the tail has keys, so idle regions cost nothing.
func (l *Ledger) backlogs() (all []backlog) {
	var marked, owned mvcc.Span
	var rc receipt
	for w := range l.Tail.Writes(mvcc.Span{}) {
		if rc.Through == 0 || !marked.Contains(w.Key) {
			marked, rc = l.watermarks.At(w.Key)
		}
		if w.Modified <= rc.Through {
			continue
		}
		if len(all) == 0 || !owned.Contains(w.Key) {
			var region *Descriptor
			owned, region = l.directory.At(w.Key)
			all = append(all, backlog{region: region})
		}
		all[len(all)-1].bytes += w.Memory()
	}
	return all
}

// regionsBelow returns the regions that have yet to take goal's compaction or safe point.
func (l *Ledger) regionsBelow(goal Watermark) (regions []*Descriptor) {
	for span, rc := range l.watermarks.Within(mvcc.Span{}) {
		if rc.Compacted < goal.Compacted || rc.SafePoint < goal.SafePoint {
			for _, region := range l.directory.Within(span) {
				regions = append(regions, region)
			}
		}
	}
	return regions
}

// nextBatch returns the oldest changes that a region has yet to take, and the memory of all of them.
func (l *Ledger) nextBatch(region *Descriptor, goal Watermark) (b *batch, waiting int64) {
	b = &batch{epoch: region.Epoch, to: goal}
	var writes []*mvcc.Write
	for span, rc := range l.watermarks.Within(region.Span) {
		b.from = append(b.from, spanAt{span, rc.Through})
		for w := range l.Tail.Writes(span) {
			if w.Modified > rc.Through {
				writes, waiting = append(writes, w), waiting+w.Memory()
			}
		}
	}
	if waiting > batchBytes {
		through := lastToFit(slices.Clone(writes))
		writes = slices.DeleteFunc(writes, func(w *mvcc.Write) bool { return w.Modified > through })
		b.to = Watermark{through, min(goal.Compacted, through), min(goal.SafePoint, through)}
	}

	b.writes = make([]mvcc.Write, len(writes))
	keyStart := 0
	for i, w := range writes {
		b.writes[i] = *w
		if i+1 == len(writes) || !bytes.Equal(writes[i+1].Key, w.Key) {
			slices.Reverse(b.writes[keyStart : i+1])
			keyStart = i + 1
		}
	}
	return b, waiting
}

func lastToFit(writes []*mvcc.Write) (through mvcc.Revision) {
	slices.SortFunc(writes, func(a, b *mvcc.Write) int { return cmp.Compare(a.Modified, b.Modified) })
	for size := int64(0); size < batchBytes; writes = writes[1:] {
		through, size = writes[0].Modified, size+writes[0].Memory()
	}
	return through
}
