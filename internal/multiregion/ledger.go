package multiregion

import (
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// tailLimit is the memory beyond which a member stops keeping shipped changes
// for a local replica that lags, and reads that span elsewhere.
const tailLimit = 128 << 20

// Ledger is the journal's part in the regions: what they have yet to take, how
// far they have come and where they are. Only its owner may change or clone
// it; any goroutine may read a clone.
type Ledger struct {
	// Tail holds every change above the watermarks, and some below.
	Tail *mvcc.Tail

	// The maps are shared with clones, and so are cloned before each change.
	watermarks mvcc.SpanMap[receipt]
	directory  mvcc.SpanMap[*Descriptor]
	// dropped is the revision that a replica must have reached to be read with
	// this Tail. Unlike the rest it is not replicated.
	dropped mvcc.SpanMap[mvcc.Revision]

	// The slices are replaced, never changed.
	merges     []merge
	stores     []store
	lastRegion RegionID
	lastMerge  mergeID
}

// receipt is a watermark, with the entry of a region's log that committed it.
type receipt struct {
	Watermark
	region RegionID
	proof  raftimpl.Position
}

func (rc receipt) encode(w *wire.Writer) {
	rc.Watermark.encode(w)
	w.Uint(uint64(rc.region))
	rc.proof.Encode(w)
}

func decodeReceipt(r *wire.Reader) receipt {
	return receipt{decodeWatermark(r), RegionID(r.Uint()), raftimpl.DecodePosition(r)}
}

// NewLedger describes a new cluster: one empty region, on every founder.
func NewLedger(founders []raftimpl.NodeID) *Ledger {
	return &Ledger{
		Tail:       mvcc.NewTail(),
		watermarks: mvcc.NewSpanMap(receipt{firstWatermark, firstRegion, Origin}),
		directory:  mvcc.NewSpanMap(firstDescriptor(founders)),
		dropped:    mvcc.NewSpanMap(mvcc.FirstRevision),

		lastRegion: firstRegion,
	}
}

// Clone returns an independent copy in constant time.
func (l *Ledger) Clone() *Ledger {
	c := *l
	c.Tail = l.Tail.Clone()
	return &c
}

// HasCompacted reports whether every region has carried out a compaction.
func (l *Ledger) HasCompacted(rev mvcc.Revision) bool {
	for _, rc := range l.watermarks.Within(mvcc.Span{}) {
		if rc.Compacted < rev {
			return false
		}
	}
	return true
}

// OpenMerges is the number of merges that have begun and not yet been closed.
func (l *Ledger) OpenMerges() int { return len(l.merges) }

func (l *Ledger) raiseWatermarks(span mvcc.Span, to receipt) {
	l.watermarks = l.watermarks.Clone()
	even := true
	for part, old := range l.watermarks.Within(span) {
		if old.raised(to.Watermark) == to.Watermark {
			l.watermarks.Set(part, to)
		} else {
			even = false
		}
	}
	if even {
		l.watermarks.Set(span, to)
	}
}

// describe takes a descriptor for each key of which it is the newest news.
func (l *Ledger) describe(d *Descriptor) {
	l.directory = l.directory.Clone()
	newest := true
	for part, old := range l.directory.Within(d.Span) {
		if old.Epoch.before(d.Epoch) {
			l.directory.Set(part, d)
		}
		newest = newest && !d.Epoch.before(old.Epoch)
	}
	if newest {
		l.directory.Set(d.Span, d)
	}
}

// isNews reports whether describe would change anything.
func (l *Ledger) isNews(d *Descriptor) bool {
	for _, old := range l.directory.Within(d.Span) {
		if old.Epoch.before(d.Epoch) {
			return true
		}
	}
	return false
}

// latest returns the newest descriptor of the same region, or nil if it has been merged away.
func (l *Ledger) latest(d *Descriptor) *Descriptor {
	if span, now := l.directory.At(d.Span.Start); now.ID == d.ID && span.Equal(now.Span) {
		return now
	}
	return l.find(d.ID)
}

// find searches the whole directory.
func (l *Ledger) find(id RegionID) (found *Descriptor) {
	for _, d := range l.directory.Within(mvcc.Span{}) {
		if d.ID == id && (found == nil || found.Epoch.before(d.Epoch)) {
			found = d
		}
	}
	return found
}

// Encode writes the ledger as self-contained parts, of which there is at least
// one. It leaves out the changes that the regions have committed.
func (l *Ledger) Encode(part func() *wire.Writer) {
	updates := []Update{reserveUpdate{l.lastRegion, l.lastMerge}}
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
		d.encode(w)
	}
	for span, rc := range l.watermarks.Within(mvcc.Span{}) {
		w := part()
		w.Byte(partWatermark)
		span.Encode(w)
		rc.encode(w)
		for write := range l.Tail.Writes(span) {
			if write.Modified > rc.Through {
				w := part()
				w.Byte(partWrite)
				write.Encode(w)
			}
		}
	}
}

// The parts of an encoded ledger.
const (
	partDirectory byte = iota
	partWatermark
	partWrite
	partUpdate
)

// DecodePart adds one part of an encoded ledger to a new one.
func (l *Ledger) DecodePart(r *wire.Reader) {
	switch r.Byte() {
	case partDirectory:
		l.directory.Set(mvcc.DecodeSpan(r).Clone(), decodeDescriptor(r))
	case partWatermark:
		span, rc := mvcc.DecodeSpan(r).Clone(), decodeReceipt(r)
		l.watermarks.Set(span, rc)
		l.dropped.Set(span, rc.Through)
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
