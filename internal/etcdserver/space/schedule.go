package space

import (
	"time"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

const (
	// Unless the node is short, a collection waits restPerCollection times as long as the last one took. But
	// only its scans of the tables are worth spacing out: the rest of its work grows with the wait, and would
	// lengthen the next one for ever. So it waits at most minRest and a second for each scanBytesPerSecond.
	restPerCollection  = 20
	minRest            = 5 * time.Second
	scanBytesPerSecond = 8 << 20
	// minWaste is the least waste that is worth a rewrite of the tables.
	minWaste = 1 << 20
	// idleBytesPerSecond bounds the average rate of rewriting, while less than a quarter of the store is waste.
	idleBytesPerSecond = 2 << 20
	// walLag is how long after the store has freed space the WAL may still do so.
	// Logs are cut only after the next flush.
	walLag = 4 * time.Second
)

// run records one finished collection of values, or one finished rewrite of the tables.
type run struct {
	// covered is what the store was allowed to free when the run began.
	covered engine.Reclaimable
	ended   time.Time
	took    time.Duration
	// happened is false in the record that stands in for the node's start. Nothing is known of what was freed before that.
	happened bool
}

// leftWork reports whether the store may hold anything to free that this run did not cover.
func (r run) leftWork(u DiskUsage) bool { return !r.happened || r.covered != u.Reclaimable }

// schedule says when to free space next, from what was done last. A collection frees the value
// files, and also finds out whether rewriting the tables would pay. It never changes once it is shared.
type schedule struct {
	collection, rewrite run
	// thorough says that the collection left no dead value behind to save work.
	thorough bool
	// neededTables and tableWaste are what the collection found, until a rewrite.
	neededTables, tableWaste int64
	// freed is when a run last made the store smaller.
	freed time.Time
}

// waste is never more than the collection found, and falls as Badger's own compactions free some.
func (s *schedule) waste(tables int64) int64 { return max(min(s.tableWaste, tables-s.neededTables), 0) }

// mustCollect reports whether a collection could free anything.
func (s *schedule) mustCollect(u DiskUsage, thorough bool) bool {
	return s.collection.leftWork(u) || thorough && !s.thorough
}

func (s *schedule) collectionIsDue(u DiskUsage, now time.Time) bool {
	short := u.headroom() < 0
	switch {
	case !s.mustCollect(u, short), u.stored() < minWaste, !u.settled() && u.Reclaimable == engine.Reclaimable{}:
		return false
	default:
		rest := min(restPerCollection*s.collection.took, minRest+time.Duration(u.Tables/scanBytesPerSecond)*time.Second)
		return short || now.Sub(s.collection.ended) >= rest
	}
}

// rewriteIsDue reports whether the tables should be rewritten now.
//
// On a node that is short, any waste of minWaste or more is freed at once. Otherwise so is waste of
// a quarter of the store, but while the safe point is still moving, rewrites take at most about a
// tenth of the time. Waste of a sixteenth waits for a time that grows with the tables' size.
// Fragmented tables are rewritten whatever the waste, in at most a tenth of the time too.
func (s *schedule) rewriteIsDue(u DiskUsage, now time.Time) bool {
	switch since := now.Sub(s.rewrite.ended); {
	case u.Fragmented && since >= 10*s.rewrite.took:
		return u.canReclaim()
	case u.TableWaste < minWaste, !s.rewrite.leftWork(u), !u.canReclaim():
		return false
	case u.headroom() < 0:
		return true
	case u.TableWaste < u.stored()/16:
		return false
	case u.TableWaste >= u.stored()/4 && (u.settled() || s.rewrite.happened && since >= 10*s.rewrite.took):
		return true
	default:
		return since.Seconds() >= float64(u.Tables)/idleBytesPerSecond
	}
}

// promisesRoom reports whether space may be about to come back: the safe point has yet to move,
// what it gave up has yet to be collected, a rewrite is due, or space has only just been freed.
func (s *schedule) promisesRoom(u DiskUsage, now time.Time) bool {
	if u.Room+u.Unfinished < engine.MinRoom {
		return false
	}
	uncollected := s.collection.covered != u.Reclaimable && s.collectionIsDue(u, now)
	return !u.settled() || uncollected || s.rewriteIsDue(u, now) || now.Sub(s.freed) < walLag
}
