package multiregion

import (
	"slices"
	"time"
)

// keptEvents is more than an operator can follow between two looks.
const keptEvents = 100

// EventKind values are part of the peer protocol.
type EventKind string

// The ends that an operation can come to.
const (
	eventSplit    EventKind = "split"
	eventMerge    EventKind = "merge"
	eventRollback EventKind = "rollback"
	eventMove     EventKind = "move"
)

// Event is an operation that has ended.
type Event struct {
	At   time.Time
	Kind EventKind
	// Region is the one that split or moved, or a merge's source. Other is the new region, or the target.
	Region, Other RegionID
}

// Operations counts what the placement driver has seen through while it ran on this node.
type Operations struct{ Splits, Merges, Rollbacks, Moves uint64 }

// history outlasts a driver's term, but not its process.
type history struct {
	Operations
	recent []Event // oldest first
}

func (d *Driver) record(kind EventKind, region, other RegionID) {
	h := &d.router.node.driven
	switch kind {
	case eventSplit:
		h.Splits++
	case eventMerge:
		h.Merges++
	case eventRollback:
		h.Rollbacks++
	case eventMove:
		h.Moves++
	}
	h.recent = append(h.recent[max(0, len(h.recent)+1-keptEvents):], Event{d.env.Loop.Now(), kind, region, other})
}

// Events returns the last operations that ended while this node led, oldest first.
func (d *Driver) Events() []Event { return slices.Clone(d.router.node.driven.recent) }
