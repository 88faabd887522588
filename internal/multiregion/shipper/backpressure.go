package shipper

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// A write waits while the backlog of a region that it touches is over
// regionBudget, or over tightBudget once the whole tail is over ledger.TailLimit.
// So a stalled region holds up only its own writers. At tailCeiling all writes wait.
const (
	regionBudget = 48 << 20
	tightBudget  = 1 << 20
	tailCeiling  = 4 * ledger.TailLimit
)

// Weight multiplies a backlog and the tail before they are compared with
// regionBudget and ledger.TailLimit. Heavy writes thus start to wait at half the
// size, and a flood of them leaves room for light ones.
type Weight int64

// The weights of a small write and of a large one.
const (
	Light Weight = 1
	Heavy Weight = 2
)

// backlog is the memory of the changes that a region has yet to take.
type backlog struct {
	region *multiregion.Descriptor
	bytes  int64
}

// largeBacklogs are the backlogs that were over tightBudget when they were last measured. No smaller one holds up a write.
type largeBacklogs []backlog

// note takes a new measurement of a region's backlog.
func (all *largeBacklogs) note(b backlog) {
	*all = slices.DeleteFunc(*all, func(old backlog) bool { return old.region.ID == b.region.ID })
	if b.bytes > tightBudget {
		*all = append(*all, b)
	}
}

func (all largeBacklogs) hasRoom(tail int64, w Weight, touches func(mvcc.Span) bool) bool {
	tight := tail*int64(w) > ledger.TailLimit
	return tail < tailCeiling && !slices.ContainsFunc(all, func(b backlog) bool {
		return (tight || b.bytes*int64(w) > regionBudget) && touches(b.region.Span)
	})
}
