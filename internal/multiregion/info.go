package multiregion

import (
	"errors"
	"time"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// This file has what the placement driver tells an operator. RegionInfo,
// NodeInfo and Event travel between nodes as JSON, so their field names and the
// values of their strings are part of the peer protocol.

var (
	// ErrBusy says that nothing was done, and that asking again shortly may work.
	ErrBusy = errors.New("the placement driver or the region is busy with something else")
	// ErrInterrupted says that an operation may or may not have taken effect.
	ErrInterrupted = errors.New("the operation was interrupted, by a new leader or a region that does not answer; it may have taken effect")
)

// Refusal is an error that tells an operator why a request cannot be carried out.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// RegionState says what the placement driver is doing with a region.
type RegionState string

// The states that a region can be seen in.
const (
	StateNormal    RegionState = "normal"
	StateSplitting RegionState = "splitting"
	StateMerging   RegionState = "merging"
	StateMoving    RegionState = "moving"
)

// RegionInfo is a region as an operator sees it.
type RegionInfo struct {
	Descriptor
	State RegionState
	// Leader is zero if the driver knows of none.
	Leader raftimpl.NodeID
	// Bytes and Keys leave out the changes that the region has yet to take from the tail.
	Bytes, Keys int64
}

// NodeInfo is a member or a store as an operator sees it.
type NodeInfo struct {
	Address
	Store, Started, Draining, Alive bool
	Replicas, Leaders               int
	Bytes                           int64
	// Lag is the number of entries that the node's replicas had yet to apply when it last reported.
	Lag raftimpl.Index
}

// EventKind says how an operation ended.
type EventKind string

// The kinds of Event.
const (
	EventSplit    EventKind = "split"
	EventMerge    EventKind = "merge"
	EventRollback EventKind = "rollback"
	EventMove     EventKind = "move"
)

// Event is an operation of the placement driver that has ended.
type Event struct {
	At   time.Time
	Kind EventKind
	// Region is the one that split or moved, or a merge's source. Other is the new region, or the merge's target.
	Region, Other RegionID
}

// Operations counts the events of all the placement drivers that have run in this process.
type Operations struct{ Splits, Merges, Rollbacks, Moves uint64 }

// Totals is what a node holds and has done, for its metrics.
type Totals struct {
	Operations
	Replicas, Leaders int
	// Bytes is the logical size of the replicas.
	Bytes int64
}
