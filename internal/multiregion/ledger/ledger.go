// Package ledger holds what the journal records about the regions: the changes
// that they have yet to take (the tail), how far each has come (the watermarks),
// where each is (the directory), the stores, and the open merges.
//
// It is data, and the rules for changing that data. It knows nothing of how the
// journal logs an update, or of what the shipper and the placement driver do.
package ledger

import (
	"iter"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Ledger is the journal's record of the regions. Only its owner may change or
// clone it. Any goroutine may read a clone that nobody changes.
//
// Clones share the maps and the slices. So a map is cloned before each change,
// and a slice is replaced rather than changed.
type Ledger struct {
	// Tail holds every change above the watermarks. It also holds those below
	// them that the Trimmer has not dropped yet.
	Tail *mvcc.Tail

	// watermarks says how far each key's region has committed the changes.
	watermarks mvcc.SpanMap[Receipt]
	// directory has the newest descriptor that the journal has heard of for each
	// key. It is only a hint: the regions hold the truth, and may be ahead of it.
	directory mvcc.SpanMap[*multiregion.Descriptor]
	merges    []Merge
	stores    []Store
	// lastIDs are the highest that any leader may have used.
	lastIDs ReserveIDs

	// These two are this member's own, and are not replicated. See Dropped and DirectoryChanges.
	dropped          mvcc.SpanMap[mvcc.Revision]
	directoryChanges uint64
}

// Receipt is a watermark, with the entry of a region's log that committed it.
type Receipt struct {
	multiregion.Watermark
	Region multiregion.RegionID
	// Entry lets a replica that restarts without a quorum apply its log that far.
	Entry raftimpl.Position
}

// New describes a new cluster, which has one empty region on all its founders.
func New(founders []raftimpl.NodeID) *Ledger {
	return &Ledger{
		Tail:       mvcc.NewTail(),
		watermarks: mvcc.NewSpanMap(Receipt{multiregion.FirstWatermark, multiregion.FirstRegion, multiregion.Origin}),
		directory:  mvcc.NewSpanMap(multiregion.FirstDescriptor(founders)),
		dropped:    mvcc.NewSpanMap(mvcc.FirstRevision),
		lastIDs:    ReserveIDs{Region: multiregion.FirstRegion},
	}
}

// NewSeeded describes a new cluster whose regions start out with all the data
// through a watermark. The regions must tile the key space.
func NewSeeded(regions []*multiregion.Descriptor, watermark multiregion.Watermark) *Ledger {
	l := New(nil)
	for _, d := range regions {
		l.directory.Set(d.Span, d)
		l.watermarks.Set(d.Span, Receipt{watermark, d.ID, multiregion.Origin})
		l.dropped.Set(d.Span, watermark.Through)
		l.lastIDs.Region = max(l.lastIDs.Region, d.ID)
	}
	return l
}

// Clone returns an independent copy in constant time.
func (l *Ledger) Clone() *Ledger {
	c := *l
	c.Tail = l.Tail.Clone()
	return &c
}

// Apply changes the ledger by an update that the journal has committed.
func (l *Ledger) Apply(u Update) { u.apply(l) }

// WatermarkAt returns the watermark of a key, and the span around the key that shares it.
func (l *Ledger) WatermarkAt(key []byte) (mvcc.Span, Receipt) { return l.watermarks.At(key) }

// Watermarks yields the parts of a span in key order, each with its watermark.
func (l *Ledger) Watermarks(span mvcc.Span) iter.Seq2[mvcc.Span, Receipt] {
	return l.watermarks.Within(span)
}

// HasCompacted reports whether every region has carried out a compaction.
func (l *Ledger) HasCompacted(rev mvcc.Revision) bool {
	for _, receipt := range l.watermarks.Within(mvcc.Span{}) {
		if receipt.Compacted < rev {
			return false
		}
	}
	return true
}

// Dropped maps each key to the revision through which its changes may be gone
// from Tail. A replica must have reached that revision to be read beneath this
// tail. The caller must not change the map.
func (l *Ledger) Dropped() *mvcc.SpanMap[mvcc.Revision] { return &l.dropped }

// RegionAt returns the directory's region for a key, and the span around the
// key for which the directory has that descriptor. The span is smaller than the
// region's if the directory has newer news of the region's other keys.
func (l *Ledger) RegionAt(key []byte) (mvcc.Span, *multiregion.Descriptor) {
	return l.directory.At(key)
}

// Directory yields the parts of a span in key order, each with its region.
func (l *Ledger) Directory(span mvcc.Span) iter.Seq2[mvcc.Span, *multiregion.Descriptor] {
	return l.directory.Within(span)
}

// DirectoryLen returns the number of parts in the directory, in constant time.
// That is the number of regions, except just after splits and merges.
func (l *Ledger) DirectoryLen() int { return l.directory.Len() }

// DirectoryChanges returns a number that rises whenever an update may have
// changed the directory. It starts from zero in a ledger that is decoded.
func (l *Ledger) DirectoryChanges() uint64 { return l.directoryChanges }

// Regions counts the regions in the directory.
func (l *Ledger) Regions() int {
	seen := map[multiregion.RegionID]bool{}
	for _, d := range l.directory.Within(mvcc.Span{}) {
		seen[d.ID] = true
	}
	return len(seen)
}

// IsNews reports whether a descriptor is newer than what the directory has for some of its keys.
func (l *Ledger) IsNews(d *multiregion.Descriptor) bool {
	for _, old := range l.directory.Within(d.Span) {
		if old.Epoch.Before(d.Epoch) {
			return true
		}
	}
	return false
}

// Latest returns the newest descriptor of the same region, or nil if the region has been merged away.
func (l *Ledger) Latest(d *multiregion.Descriptor) *multiregion.Descriptor {
	if span, now := l.directory.At(d.Span.Start); now.ID == d.ID && span.Equal(now.Span) {
		return now
	}
	return l.Find(d.ID)
}

// Find returns the newest descriptor of a region, or nil. It searches the whole directory.
func (l *Ledger) Find(id multiregion.RegionID) (found *multiregion.Descriptor) {
	for _, d := range l.directory.Within(mvcc.Span{}) {
		if d.ID == id && (found == nil || found.Epoch.Before(d.Epoch)) {
			found = d
		}
	}
	return found
}

// LastIDs returns the highest region ID and merge ID that may be in use.
func (l *Ledger) LastIDs() ReserveIDs { return l.lastIDs }

// Merges returns the merges that have opened and not closed. The caller must not change the slice.
func (l *Ledger) Merges() []Merge { return l.merges }

// OpenMerges counts the merges that have opened and not closed.
func (l *Ledger) OpenMerges() int { return len(l.merges) }

// FindMerge returns a merge that has opened and not closed.
func (l *Ledger) FindMerge(id multiregion.MergeID) (Merge, bool) {
	if i := slices.IndexFunc(l.merges, func(m Merge) bool { return m.ID == id }); i >= 0 {
		return l.merges[i], true
	}
	return Merge{}, false
}

// Stores returns the cluster's stores, started or not. The caller must not change the slice.
func (l *Ledger) Stores() []Store { return l.stores }

// StoreCount counts the cluster's stores, started or not.
func (l *Ledger) StoreCount() int { return len(l.stores) }

// StoreIDs returns the IDs of all stores.
func (l *Ledger) StoreIDs() (ids []raftimpl.NodeID) {
	for _, s := range l.stores {
		ids = append(ids, s.ID)
	}
	return ids
}

// StoreURLs returns the peer URLs of all stores.
func (l *Ledger) StoreURLs() (urls []string) {
	for _, s := range l.stores {
		urls = append(urls, s.PeerURLs...)
	}
	return urls
}
