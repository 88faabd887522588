package space

import (
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

const (
	// reserve is kept for memtables, and for the logs of the deletions that end a shortage.
	reserve = 128 << 20
	// logReserve is the logs' part of that, on a disk of their own.
	logReserve = 64 << 20

	// minWaste is the least that is worth rewriting the store for.
	minWaste = 1 << 20
	// idleBytesPerSecond is how much rewriting, on average, a little waste is worth.
	idleBytesPerSecond = 2 << 20
	// recordBytes is more than a stored version takes besides its key and value.
	recordBytes = 64
	// walLag is how long after a rewrite of the store the WAL may still free space.
	// Logs are cut only after the next flush.
	walLag = 4 * time.Second
)

// DiskUsage is a node's use of its disks.
type DiskUsage struct {
	engine.Footprint
	multiregion.Holdings
	// Room and LogRoom are what is free for the store and for the WAL, which may be the same bytes.
	Room, LogRoom int64
	// Unfinished is the output of compactions under way, which will free their input.
	Unfinished int64
	// Discardable is where the discard point is going.
	Discardable mvcc.Revision
	// Pending is the changes on their way to the regions.
	Pending int64
	Outlook multiregion.Outlook
}

// headroom keeps room for a copy of the tables, since one of Badger's own
// compactions can rewrite them all, and a full disk can stop the node. What is
// pending will be in a log, in a table and in that copy.
func (v DiskUsage) headroom() int64 {
	return min(
		v.Room+v.Unfinished-v.Tables-3*v.Pending-reserve,
		v.LogRoom+v.Unfinished-v.Pending-logReserve,
		v.openHeadroom(),
	)
}

func (v DiskUsage) openHeadroom() int64 { return v.Openable - v.Tables }

// withTables is the survey as it would be if the tables took that many bytes.
func (v DiskUsage) withTables(bytes int64) DiskUsage {
	growth := bytes - v.Tables
	v.Tables, v.Room, v.Openable = bytes, v.Room-growth, v.Openable-growth
	return v
}

// shortage names what bounds the headroom, and its remedy.
func (v DiskUsage) shortage() string {
	if v.headroom() == v.openHeadroom() {
		return "the store is too large for the limit on open files: raise it (ulimit -n), or delete keys and compact"
	}
	return "the disk is nearly full: make room, or delete keys and compact"
}

// settled reports whether all that is compacted may be discarded.
func (v DiskUsage) settled() bool {
	return !v.Any || mvcc.Revision(v.Reclaimable.Discard) >= v.Discardable
}

// waste is an estimate: the tables have overhead, and share their keys' prefixes.
func (v DiskUsage) waste() int64 { return v.Tables - v.Bytes }

func (v DiskUsage) canReclaim() bool { return v.roomAfterReclaim() >= 0 }

// roomAfterReclaim is what would be left at the height of a rewrite. The change
// index holds each key a second time.
func (v DiskUsage) roomAfterReclaim() int64 {
	kept := v.Tables
	if v.settled() {
		kept = min(kept, 2*v.Bytes+recordBytes*v.Keys)
	}
	return min(v.Room+v.Unfinished-engine.MinRoom, v.Openable) - kept
}

// pass is one rewriting of the store.
type pass struct {
	// first stands for the node's start, before which anything may have been left.
	first   bool
	covered engine.Reclaimable
	ended   time.Time
	took    time.Duration
}

func (p *pass) leftWork(v DiskUsage) bool { return p.first || p.covered != v.Reclaimable }

// promisesRoom reports whether space is on its way back.
func (p *pass) promisesRoom(v DiskUsage, now time.Time) bool {
	if v.Room+v.Unfinished < engine.MinRoom {
		return false
	}
	return !v.settled() || p.isDue(v, now) && v.canReclaim() || !p.first && now.Sub(p.ended) < walLag
}

// isDue weighs the next pass. A quarter of the store is freed at once, unless
// more is about to follow; less waits in proportion to the work.
func (p *pass) isDue(v DiskUsage, now time.Time) bool {
	since, waste := now.Sub(p.ended), v.waste()
	switch {
	case !p.leftWork(v), !v.settled() && v.Reclaimable == engine.Reclaimable{}:
		return false
	case v.headroom() < 0:
		return waste >= minWaste
	case waste < max(minWaste, v.Tables/16):
		return false
	case waste >= v.Tables/4 && (v.settled() || !p.first && since >= 10*p.took):
		return true
	default:
		return since.Seconds() >= float64(v.Tables)/idleBytesPerSecond
	}
}
