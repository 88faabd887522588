package space

import (
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

const (
	// reserve is the free space that is kept for memtables, and for logging the deletions that end a shortage.
	reserve = 128 << 20
	// logReserve is the WAL's part of the reserve. It matters if the WAL is on a disk of its own.
	logReserve = 64 << 20

	// minWaste is the least waste that is worth a rewrite of the store.
	minWaste = 1 << 20
	// idleBytesPerSecond bounds the average rate of rewriting, while less than a quarter of the store is waste.
	idleBytesPerSecond = 2 << 20
	// recordBytes is more than a stored version takes besides its key and value.
	recordBytes = 64
	// walLag is how long after a rewrite of the store the WAL may still free space.
	// Logs are cut only after the next flush.
	walLag = 4 * time.Second
)

// DiskUsage is one measurement of a node's disks, with what is needed to judge it: the size of its
// tables, the logical size of its replicas, the free space, and the state of the cluster.
type DiskUsage struct {
	engine.Footprint
	multiregion.Holdings
	// Room and LogRoom are what is free for the store and for the WAL, which may be the same bytes.
	Room, LogRoom int64
	// Unfinished is the bytes that Badger's running compactions have written so far. It counts as
	// free, since they will delete their input.
	Unfinished int64
	// Discardable is the revision that the GC safe point will reach, given the compactions so far.
	Discardable mvcc.Revision
	// Pending is the bytes of the changes that are committed, and not yet in their regions.
	Pending int64
	Outlook multiregion.Outlook
}

// headroom is the bytes that can still be used before the node is short. It is the least of what the
// store's disk, the WAL's disk and the limit on open files allow.
//
// It keeps room for a copy of the tables, since one of Badger's own compactions can rewrite them
// all, and a full disk can stop the node. Pending changes count three times: they will be in a log,
// in a table and in that copy.
func (u DiskUsage) headroom() int64 {
	return min(
		u.Room+u.Unfinished-u.Tables-3*u.Pending-reserve,
		u.LogRoom+u.Unfinished-u.Pending-logReserve,
		u.openHeadroom(),
	)
}

// openHeadroom is how much the tables may grow within the limit on open files.
func (u DiskUsage) openHeadroom() int64 { return u.Openable - u.Tables }

// withTables returns the usage as it would be if the tables took that many bytes.
func (u DiskUsage) withTables(bytes int64) DiskUsage {
	growth := bytes - u.Tables
	u.Tables = bytes
	u.Room = u.Room - growth
	u.Openable = u.Openable - growth
	return u
}

// shortage returns a warning that names the resource which is short, and the remedy.
func (u DiskUsage) shortage() string {
	if u.headroom() == u.openHeadroom() {
		return "the store is too large for the limit on open files: raise it (ulimit -n), or delete keys and compact"
	}
	return "the disk is nearly full: make room, or delete keys and compact"
}

// settled reports whether the safe point has caught up with the compactions, so that the store may
// discard all that was compacted.
func (u DiskUsage) settled() bool {
	return !u.Any || mvcc.Revision(u.Reclaimable.Discard) >= u.Discardable
}

// waste estimates the bytes that a rewrite would free. It is inexact, because tables have overhead
// and share their keys' prefixes.
func (u DiskUsage) waste() int64 { return u.Tables - u.Bytes }

func (u DiskUsage) canReclaim() bool { return u.roomAfterReclaim() >= 0 }

// roomAfterReclaim is the room that would be left at the fullest moment of a rewrite, when the old
// tables and the new both exist. The new ones are estimated at twice the logical bytes, because the
// change index holds each key a second time.
func (u DiskUsage) roomAfterReclaim() int64 {
	kept := u.Tables
	if u.settled() {
		kept = min(kept, 2*u.Bytes+recordBytes*u.Keys)
	}
	return min(u.Room+u.Unfinished-engine.MinRoom, u.Openable) - kept
}

// rewrite records one finished rewrite of the store.
type rewrite struct {
	// first marks the record that stands in for the node's start. Nothing is known of what was freed before that.
	first bool
	// covered is what the store was allowed to free when the rewrite began.
	covered engine.Reclaimable
	ended   time.Time
	took    time.Duration
}

// leftWork reports whether the store may hold anything to free that this rewrite did not cover.
func (r *rewrite) leftWork(u DiskUsage) bool { return r.first || r.covered != u.Reclaimable }

// promisesRoom reports whether space is about to come back: the safe point has yet to move, a
// rewrite is due and fits, or one has only just ended.
func (r *rewrite) promisesRoom(u DiskUsage, now time.Time) bool {
	if u.Room+u.Unfinished < engine.MinRoom {
		return false
	}
	return !u.settled() || r.isDue(u, now) && u.canReclaim() || !r.first && now.Sub(r.ended) < walLag
}

// isDue reports whether the rewrite after this one should start now.
//
// On a node that is short, any waste of minWaste or more is freed at once. Otherwise so is waste of
// a quarter of the tables, but while the safe point is still moving, rewrites take at most about a
// tenth of the time. Waste of a sixteenth waits for a time that grows with the tables' size.
func (r *rewrite) isDue(u DiskUsage, now time.Time) bool {
	since, waste := now.Sub(r.ended), u.waste()
	switch {
	case !r.leftWork(u), !u.settled() && u.Reclaimable == engine.Reclaimable{}:
		return false
	case u.headroom() < 0:
		return waste >= minWaste
	case waste < max(minWaste, u.Tables/16):
		return false
	case waste >= u.Tables/4 && (u.settled() || !r.first && since >= 10*r.took):
		return true
	default:
		return since.Seconds() >= float64(u.Tables)/idleBytesPerSecond
	}
}
