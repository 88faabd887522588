package raftimpl

import (
	"strconv"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// NodeID names a node. Zero means none.
type NodeID uint64

// String spells the ID in hexadecimal, as etcdctl does.
func (id NodeID) String() string { return strconv.FormatUint(uint64(id), 16) }

// GroupID names a Raft group.
type GroupID uint64

// ReplicaID names a member of a group. A node that leaves a group and comes
// back does so under a higher Serial, so nothing that its former replica said
// or was promised counts for the new one. The zero value means none.
type ReplicaID struct {
	Node   NodeID
	Serial Serial
}

// Serial tells apart the replicas that one node has had of one group.
type Serial uint64

// Encode appends the ID to w.
func (id ReplicaID) Encode(w *wire.Writer) {
	w.Uint(uint64(id.Node))
	w.Uint(uint64(id.Serial))
}

// DecodeReplicaID reads what ReplicaID.Encode wrote.
func DecodeReplicaID(r *wire.Reader) ReplicaID {
	return ReplicaID{Node: NodeID(r.Uint()), Serial: Serial(r.Uint())}
}

// Index is a place in a group's log.
type Index uint64

// Term is Raft's logical clock. Each term has at most one leader.
type Term uint64

// Position is the index and the term of an entry. By Raft's log matching property, two logs that
// hold the same position are equal up to it.
type Position struct {
	Index Index
	Term  Term
}

// Encode appends the position to w.
func (p Position) Encode(w *wire.Writer) {
	w.Uint(uint64(p.Index))
	w.Uint(uint64(p.Term))
}

// DecodePosition reads what Position.Encode wrote.
func DecodePosition(r *wire.Reader) Position {
	return Position{Index: Index(r.Uint()), Term: Term(r.Uint())}
}

// EntryKind says what an entry is for. The values are stored.
type EntryKind byte

const (
	// EntryCommand holds a proposal, or the last fragment of one.
	EntryCommand EntryKind = iota
	// EntryFragment holds part of a large proposal, which the next entry continues.
	EntryFragment
	// EntryMembership holds a proposal that may change the group's members.
	EntryMembership
	// EntryEmpty is the first entry of each leader's term. Its commit also commits all earlier entries.
	EntryEmpty
)

// Entry is one record of a group's log. Data never changes once proposed.
type Entry struct {
	Position
	Kind EntryKind
	Data []byte
}

// Encode appends the entry to w.
func (e Entry) Encode(w *wire.Writer) {
	e.Position.Encode(w)
	w.Byte(byte(e.Kind))
	w.Bytes(e.Data)
}

// DecodeEntry reads what Entry.Encode wrote. Data aliases the input.
func DecodeEntry(r *wire.Reader) Entry {
	e := Entry{Position: DecodePosition(r), Kind: EntryKind(r.Byte()), Data: r.Bytes()}
	if e.Kind > EntryEmpty {
		r.Fail()
	}
	return e
}

// HardState is what a replica keeps on disk besides its entries: the paper's currentTerm and
// votedFor, and a commit index that may lag behind the true one.
type HardState struct {
	Term   Term
	Vote   ReplicaID
	Commit Index
}

// Membership lists a group's replicas, at most one on each node. Learners receive the log, but count
// toward no quorum. A Membership is never changed in place, so its slices may be shared.
type Membership struct {
	Voters   []ReplicaID
	Learners []ReplicaID
}

// Encode appends the membership to w.
func (m Membership) Encode(w *wire.Writer) {
	for _, ids := range [][]ReplicaID{m.Voters, m.Learners} {
		w.Count(len(ids))
		for _, id := range ids {
			id.Encode(w)
		}
	}
}

// DecodeMembership reads what Membership.Encode wrote.
func DecodeMembership(r *wire.Reader) Membership {
	list := func() (ids []ReplicaID) {
		for range r.Count() {
			ids = append(ids, DecodeReplicaID(r))
		}
		return ids
	}
	return Membership{Voters: list(), Learners: list()}
}
