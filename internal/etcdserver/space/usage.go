package space

import (
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

const (
	// reserve is the free space that is kept for memtables, and for logging the deletions that end a shortage.
	reserve = 128 << 20
	// logReserve is the WAL's part of the reserve. It matters if the WAL is on a disk of its own.
	logReserve = 64 << 20
)

// DiskUsage is one measurement of a node's disks, with what is needed to judge it: the size of its
// tables and value files, the logical size of its replicas, the free space, and the state of the cluster.
type DiskUsage struct {
	engine.Footprint
	multiregion.Holdings
	// TableWaste is the bytes that a rewrite of the tables would free, as far as the last collection has seen.
	TableWaste int64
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
// all, and a full disk can stop the node. Value files are rewritten one at a time, within the reserve.
// Pending changes count three times: they will be in a log, and may be in a table and in that copy.
func (u DiskUsage) headroom() int64 {
	return min(
		u.Room+u.Unfinished-u.Tables-3*u.Pending-reserve,
		u.LogRoom+u.Unfinished-u.Pending-logReserve,
		u.openHeadroom(),
	)
}

// openHeadroom is how much the tables may grow within the limit on open files.
func (u DiskUsage) openHeadroom() int64 { return u.Openable - u.Tables }

// stored is the bytes of all the store's files.
func (u DiskUsage) stored() int64 { return u.Tables + u.Values }

// storedFor estimates the files that some logical bytes take, if they compress as the node's own do.
func (u DiskUsage) storedFor(logical int64) int64 {
	if u.stored() >= u.Bytes {
		return logical
	}
	return int64(float64(logical) * float64(u.stored()) / float64(u.Bytes))
}

// overhead is what the files take beyond the data that they hold.
func (u DiskUsage) overhead() int64 { return u.stored() - u.storedFor(u.Bytes) }

// withStored returns the usage as it would be if the files took that many bytes, divided between tables and values as they are now.
func (u DiskUsage) withStored(bytes int64) DiskUsage {
	values := int64(float64(bytes) * float64(u.Values) / float64(max(u.stored(), 1)))
	u.Room -= bytes - u.stored()
	u.Openable -= bytes - values - u.Tables
	u.Tables, u.Values = bytes-values, values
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

func (u DiskUsage) canReclaim() bool { return u.roomAfterReclaim() >= 0 }

// roomAfterReclaim is the room that would be left at the fullest moment of a rewrite, when the old
// tables and the new both exist. The new ones get a quarter more, since the waste is an estimate.
func (u DiskUsage) roomAfterReclaim() int64 {
	kept := min(u.Tables, (u.Tables-u.TableWaste)*5/4)
	return min(u.Room+u.Unfinished-engine.MinRoom, u.Openable) - kept
}
