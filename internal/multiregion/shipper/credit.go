package shipper

import (
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Each region has credit for a backlog of half of what is left of ledger.TailLimit, but between
// these two bounds. So stalled regions hold up only their own writers, and the more of them
// there are, the less each can hold. At tailCeiling no region has any credit.
const (
	maxRegionCredit = 48 << 20
	minRegionCredit = 1 << 20
	tailCeiling     = 4 * ledger.TailLimit
)

// backlog is the memory of the changes that a region has yet to take.
type backlog struct {
	region *multiregion.Descriptor
	bytes  int64
}

// debt is a backlog that is large enough to hold up a write.
type debt struct {
	backlog
	// renewed is when the region last took a batch, or else when its backlog grew this large.
	renewed time.Time
}

// accounts keeps the regions' credit. Between two measurements of a large backlog, it adds what writes spend.
type accounts struct {
	debts []debt
	// renewed is when any region last took a batch.
	renewed time.Time
}

func (a *accounts) indexOf(id multiregion.RegionID) int {
	return slices.IndexFunc(a.debts, func(d debt) bool { return d.region.ID == id })
}

// note takes a new measurement of a region's backlog.
func (a *accounts) note(b backlog, now time.Time) {
	switch i, large := a.indexOf(b.region.ID), b.bytes > minRegionCredit; {
	case large && i >= 0:
		a.debts[i].backlog = b
	case large:
		a.debts = append(a.debts, debt{b, now})
	case i >= 0:
		a.debts = slices.Delete(a.debts, i, i+1)
	}
}

// noteAll takes a measurement of every backlog.
func (a *accounts) noteAll(backlogs []backlog, now time.Time) {
	a.debts = slices.DeleteFunc(a.debts, func(d debt) bool {
		return !slices.ContainsFunc(backlogs, func(b backlog) bool { return b.region.ID == d.region.ID })
	})
	for _, b := range backlogs {
		a.note(b, now)
	}
}

// renew says that a region has taken a batch.
func (a *accounts) renew(id multiregion.RegionID, now time.Time) {
	a.renewed = now
	if i := a.indexOf(id); i >= 0 {
		a.debts[i].renewed = now
	}
}

// credit returns the least credit of the regions that a write touches.
func (a *accounts) credit(tail int64, touches func(mvcc.Span) bool) multiregion.Credit {
	limit := min(max((ledger.TailLimit-tail)/2, minRegionCredit), maxRegionCredit)
	least := multiregion.Credit{Limit: limit, Left: min(limit, tailCeiling-tail), Renewed: a.renewed}
	for _, d := range a.debts {
		if left := limit - d.bytes; left < least.Left && touches(d.region.Span) {
			least.Left, least.Renewed = left, d.renewed
		}
	}
	return least
}

func (a *accounts) spend(bytes int64, touches func(mvcc.Span) bool) {
	for i := range a.debts {
		if d := &a.debts[i]; touches(d.region.Span) {
			d.bytes += bytes
		}
	}
}
