package multiregion

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

const (
	// Writers wait when their region's backlog is over regionBudget, or over
	// tightBudget once the whole tail is over tailLimit. At tailCeiling all do.
	regionBudget = 48 << 20
	tightBudget  = 1 << 20
	tailCeiling  = 4 * tailLimit
)

// Weight tells the writes that fill a tail from those that would suffer for it.
type Weight int64

// A write waits once the backlog or the tail, times its weight, is over its budget. So a flood of heavy ones leaves room for the light.
const (
	Light Weight = 1
	Heavy Weight = 2
)

// backlog is the memory of the changes that a region has yet to take.
type backlog struct {
	region *Descriptor
	bytes  int64
}

// crowding is the backlogs over tightBudget, as they were last measured.
type crowding []backlog

func (c *crowding) note(b backlog) {
	*c = slices.DeleteFunc(*c, func(old backlog) bool { return old.region.ID == b.region.ID })
	if b.bytes > tightBudget {
		*c = append(*c, b)
	}
}

func (c crowding) hasRoom(tail int64, w Weight, touches func(mvcc.Span) bool) bool {
	tight := tail*int64(w) > tailLimit
	return tail < tailCeiling && !slices.ContainsFunc(c, func(b backlog) bool {
		return (tight || b.bytes*int64(w) > regionBudget) && touches(b.region.Span)
	})
}
