// Package multiregion is the vocabulary of regions: their descriptors, the
// commands in their logs, the messages between the placement driver and the
// nodes, and the encodings of all these. Nothing in it runs.
//
// A region is a Raft group that owns a span of keys and every version of them.
// The packages beneath this one do the work. Each may import only those that
// are listed after it:
//
//	regionnode  wires together one node's parts, and answers the driver's polls
//	offline     makes the regions of a new cluster from existing data
//	placement   the placement driver, which carries out splits, merges and moves
//	plan        decides them, as a pure function (in placement/plan)
//	shipper     sends committed changes from the journal's tail to the regions
//	scrub       looks for damage in a node's store
//	replica     a node's replicas, which apply the regions' logs
//	reader      reads keys from local and remote replicas
//	pause       takes a node that is short of space out of the others' way
//	local       the regions' data in one node's store
//	ledger      what the journal records about the regions
//
// None of them knows of leases, watches or clients, and a node can hold regions
// without having the journal in its process.
package multiregion

import (
	"bytes"
	"errors"
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// ErrUnavailable says that none of the replicas that were asked could serve a
// read yet. The read is worth trying again with a newer ledger.
var ErrUnavailable = errors.New("no replica can serve the read")

// RegionID names a region and its Raft group. Group zero is the journal.
type RegionID uint64

// FirstRegion is the region that a cluster starts with.
const FirstRegion RegionID = 1

// Origin is where the log of every new group starts. A replica with an empty
// log is behind it, and so gets the group's first state by snapshot.
var Origin = raftimpl.Position{Index: 1, Term: 1}

// Epoch is the version of a region's descriptor. A command names the epoch that
// it was made for, and the region refuses it at any other. That is what makes a
// late or repeated command harmless.
type Epoch struct {
	// Version rises when the span changes, when a merge freezes the region, and
	// when a merge is rolled back. It also orders the different regions that
	// have owned a key.
	Version uint64
	// ConfVer rises with each change of replicas.
	ConfVer uint64
}

// Before reports whether e is older than other.
func (e Epoch) Before(other Epoch) bool {
	return e.Version < other.Version || (e.Version == other.Version && e.ConfVer < other.ConfVer)
}

func (e Epoch) encode(w *wire.Writer) {
	w.Uint(e.Version)
	w.Uint(e.ConfVer)
}

func decodeEpoch(r *wire.Reader) Epoch { return Epoch{Version: r.Uint(), ConfVer: r.Uint()} }

// Descriptor says which keys a region owns and where its replicas are. It never
// changes once it is shared. It also travels as JSON, under these field names.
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

// FirstDescriptor describes the region that a cluster starts with. It owns all
// keys, and has a voter on each founding member.
func FirstDescriptor(founders []raftimpl.NodeID) *Descriptor {
	d := &Descriptor{ID: FirstRegion, Epoch: Epoch{Version: 1, ConfVer: 1}, Since: Origin}
	for _, node := range founders {
		d.Members.Voters = append(d.Members.Voters, raftimpl.ReplicaID{Node: node, Serial: 1})
	}
	return d
}

// Replicas returns the voters and then the learners, in a new slice.
func (d *Descriptor) Replicas() []raftimpl.ReplicaID {
	return slices.Concat(d.Members.Voters, d.Members.Learners)
}

// ReplicaOn returns the region's replica on a node, if it has one there.
func (d *Descriptor) ReplicaOn(node raftimpl.NodeID) (raftimpl.ReplicaID, bool) {
	for _, list := range [][]raftimpl.ReplicaID{d.Members.Voters, d.Members.Learners} {
		if i := slices.IndexFunc(list, func(id raftimpl.ReplicaID) bool { return id.Node == node }); i >= 0 {
			return list[i], true
		}
	}
	return raftimpl.ReplicaID{}, false
}

// IsOn reports whether the region has a voter or a learner on a node.
func (d *Descriptor) IsOn(node raftimpl.NodeID) bool {
	_, found := d.ReplicaOn(node)
	return found
}

// Voters returns the nodes of the region's voters, in a new slice.
func (d *Descriptor) Voters() []raftimpl.NodeID { return nodesOf(d.Members.Voters) }

// Layout returns the nodes that the region is on.
func (d *Descriptor) Layout() Layout {
	return Layout{Voters: d.Voters(), Learners: nodesOf(d.Members.Learners)}
}

// HasLayout reports whether the region has exactly the layout's voters and learners, in any order.
func (d *Descriptor) HasLayout(l Layout) bool {
	same := func(replicas []raftimpl.ReplicaID, nodes []raftimpl.NodeID) bool {
		return len(replicas) == len(nodes) &&
			!slices.ContainsFunc(replicas, func(id raftimpl.ReplicaID) bool { return !slices.Contains(nodes, id.Node) })
	}
	return same(d.Members.Voters, l.Voters) && same(d.Members.Learners, l.Learners)
}

// Precedes reports whether the region ends where other starts.
func (d *Descriptor) Precedes(other *Descriptor) bool {
	return len(d.Span.End) > 0 && bytes.Equal(d.Span.End, other.Span.Start)
}

// Adjoins reports whether the two regions are neighbours.
func (d *Descriptor) Adjoins(other *Descriptor) bool { return d.Precedes(other) || other.Precedes(d) }

// Encode appends the descriptor to w.
func (d *Descriptor) Encode(w *wire.Writer) {
	w.Uint(uint64(d.ID))
	d.Span.Encode(w)
	d.Epoch.encode(w)
	d.Members.Encode(w)
	d.Since.Encode(w)
	w.Int(d.SplitAt)
}

// DecodeDescriptor reads what Descriptor.Encode wrote. The result shares no bytes with r.
func DecodeDescriptor(r *wire.Reader) *Descriptor {
	return &Descriptor{
		ID:      RegionID(r.Uint()),
		Span:    mvcc.DecodeSpan(r).Clone(),
		Epoch:   decodeEpoch(r),
		Members: raftimpl.DecodeMembership(r),
		Since:   raftimpl.DecodePosition(r),
		SplitAt: r.Int(),
	}
}

// EncodeDescriptors appends a list of descriptors to w.
func EncodeDescriptors(w *wire.Writer, list []*Descriptor) { encodeList(w, list, (*Descriptor).Encode) }

// DecodeDescriptors reads what EncodeDescriptors wrote.
func DecodeDescriptors(r *wire.Reader) []*Descriptor { return decodeList(r, DecodeDescriptor) }

// Layout lists the nodes that a region's replicas are on, or should be on.
type Layout struct {
	// In a wanted layout, Voters includes a node whose replica is a learner only until it has caught up.
	Voters   []raftimpl.NodeID
	Learners []raftimpl.NodeID
}

// All returns the voters and then the learners, in a new slice.
func (l Layout) All() []raftimpl.NodeID { return slices.Concat(l.Voters, l.Learners) }

// Has reports whether a node is among the voters or the learners.
func (l Layout) Has(node raftimpl.NodeID) bool {
	return slices.Contains(l.Voters, node) || slices.Contains(l.Learners, node)
}

// WithVoterMoved returns a layout that has a voter on the node to in place of
// the one on the node from, and no learners.
func (l Layout) WithVoterMoved(from, to raftimpl.NodeID) Layout {
	others := slices.DeleteFunc(slices.Clone(l.Voters), func(n raftimpl.NodeID) bool { return n == from })
	return Layout{Voters: append(others, to)}
}

func nodesOf(replicas []raftimpl.ReplicaID) []raftimpl.NodeID {
	nodes := make([]raftimpl.NodeID, len(replicas))
	for i, id := range replicas {
		nodes[i] = id.Node
	}
	return nodes
}
