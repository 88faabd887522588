// Package multiregion stores the key space in regions, each a Raft group that
// owns a span. It ships committed changes to them and routes reads. It knows
// nothing of leases or watches, and a Node needs no journal in its process.
package multiregion

import (
	"bytes"
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// RegionID names a region and its Raft group. Zero is left for the journal.
type RegionID uint64

const firstRegion RegionID = 1

// Origin is where the log of every new group starts. A replica with an empty
// log is behind it, and so gets the group's first state by snapshot.
var Origin = raftimpl.Position{Index: 1, Term: 1}

// Epoch dates a region's descriptor. A command must name it exactly.
type Epoch struct {
	// Version rises with the span and with each step of a merge. It also
	// orders the different regions that have owned a key.
	Version uint64
	// ConfVer rises with each change of replicas.
	ConfVer uint64
}

func (e Epoch) before(other Epoch) bool {
	return e.Version < other.Version || (e.Version == other.Version && e.ConfVer < other.ConfVer)
}

func (e Epoch) encode(w *wire.Writer) {
	w.Uint(e.Version)
	w.Uint(e.ConfVer)
}

func decodeEpoch(r *wire.Reader) Epoch { return Epoch{Version: r.Uint(), ConfVer: r.Uint()} }

// Descriptor says what a region owns and where it is. It never changes once shared.
type Descriptor struct {
	ID      RegionID
	Span    mvcc.Span
	Epoch   Epoch
	Members raftimpl.Membership
	// Since is the entry of the region's log that began this epoch.
	Since raftimpl.Position
	// SplitAt is when the region last split or was split off, in Unix milliseconds.
	SplitAt int64
}

// firstDescriptor is the region that a cluster starts with.
func firstDescriptor(founders []raftimpl.NodeID) *Descriptor {
	d := &Descriptor{ID: firstRegion, Epoch: Epoch{1, 1}, Since: Origin}
	for _, node := range founders {
		d.Members.Voters = append(d.Members.Voters, raftimpl.ReplicaID{Node: node, Serial: 1})
	}
	return d
}

// Replicas returns the voters and then the learners.
func (d *Descriptor) Replicas() []raftimpl.ReplicaID {
	return slices.Concat(d.Members.Voters, d.Members.Learners)
}

func (d *Descriptor) replicaOn(node raftimpl.NodeID) (raftimpl.ReplicaID, bool) {
	for _, list := range [][]raftimpl.ReplicaID{d.Members.Voters, d.Members.Learners} {
		if i := slices.IndexFunc(list, func(id raftimpl.ReplicaID) bool { return id.Node == node }); i >= 0 {
			return list[i], true
		}
	}
	return raftimpl.ReplicaID{}, false
}

func (d *Descriptor) isOn(node raftimpl.NodeID) bool {
	_, found := d.replicaOn(node)
	return found
}

func (d *Descriptor) precedes(other *Descriptor) bool {
	return len(d.Span.End) > 0 && bytes.Equal(d.Span.End, other.Span.Start)
}

func (d *Descriptor) adjoins(other *Descriptor) bool { return d.precedes(other) || other.precedes(d) }

func (d *Descriptor) encode(w *wire.Writer) {
	w.Uint(uint64(d.ID))
	d.Span.Encode(w)
	d.Epoch.encode(w)
	d.Members.Encode(w)
	d.Since.Encode(w)
	w.Int(d.SplitAt)
}

func decodeDescriptor(r *wire.Reader) *Descriptor {
	return &Descriptor{
		ID:      RegionID(r.Uint()),
		Span:    mvcc.DecodeSpan(r).Clone(),
		Epoch:   decodeEpoch(r),
		Members: raftimpl.DecodeMembership(r),
		Since:   raftimpl.DecodePosition(r),
		SplitAt: r.Int(),
	}
}

// Watermark is how far a span has come. It moves only when the span has something
// to take, so it may be far below the journal's revision and lack nothing.
type Watermark struct {
	// Through is the revision up to which the span holds every change.
	Through mvcc.Revision
	// Compacted is the compaction that the span's size reflects.
	Compacted mvcc.Revision
	// SafePoint is the lowest revision that can still be read. It trails
	// Compacted, for the responses and events that are rebuilt from history.
	SafePoint mvcc.Revision
}

var firstWatermark = Watermark{Through: mvcc.FirstRevision, Compacted: mvcc.NeverCompacted}

func (m Watermark) raised(to Watermark) Watermark {
	return Watermark{max(m.Through, to.Through), max(m.Compacted, to.Compacted), max(m.SafePoint, to.SafePoint)}
}

func (m Watermark) encode(w *wire.Writer) {
	m.Through.Encode(w)
	m.Compacted.Encode(w)
	m.SafePoint.Encode(w)
}

func decodeWatermark(r *wire.Reader) Watermark {
	return Watermark{mvcc.DecodeRevision(r), mvcc.DecodeRevision(r), mvcc.DecodeRevision(r)}
}
