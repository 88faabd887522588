package space

import (
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	// grace is the logical bytes that a node without headroom may still take while space is about to
	// come back. It lets an alarm that is disarmed right after a compaction stay off. A node that no
	// quorum needs raises no alarm, and so gets no grace.
	grace = 4 << 20
	// margin is the headroom that ends a shortage, so that the next write does not begin another.
	margin = 16 << 20
	// A short node shrinks its WAL, which gives it headroom that new writes soon take back. So
	// headroom below ampleHeadroom ends a shortage only once it has lasted for probation.
	ampleHeadroom = 256 << 20
	probation     = 5 * time.Second
)

// These are the possible verdicts on a disk.
var (
	ample = multiregion.Disk{Space: raftimpl.SpaceAmple}
	// catchingUp is the verdict on a node that may fetch the regions' data that it has missed.
	// inGrace is that on a node which is using its grace, and takes no snapshots.
	catchingUp = multiregion.Disk{Space: raftimpl.SpaceReturning}
	inGrace    = multiregion.Disk{Space: raftimpl.SpaceReturning, RefusesSnapshots: true}
	short      = multiregion.Disk{Space: raftimpl.SpaceShort, RefusesSnapshots: true}
)

// judge turns a series of measurements into verdicts on whether the node is short. It remembers
// enough to keep the verdict from flapping.
type judge struct {
	// graceFrom is the logical size from which grace is counted: the least that the node has held
	// since it last had no need of grace.
	graceFrom int64
	// shortage is set from when the node becomes short until it has room again.
	shortage *shortage
}

// shortage is what the judge remembers while the node is short.
type shortage struct {
	// overhead is the least by which the files have exceeded their data, since the shortage
	// began or since the last run in last. It estimates what cannot be freed.
	overhead int64
	last     *schedule
	// graceSpent says that the grace has run out. There is no more until a compaction goes beyond spentAt.
	graceSpent bool
	spentAt    mvcc.Revision
	// roomSince is since when hasRoom has held, or zero if it does not.
	roomSince time.Time
	// shareFits says that the node's share of the regions would fit on its disk, and that this has
	// been so since the compaction point was fitsAt.
	shareFits bool
	fitsAt    mvcc.Revision
	// copying says that the node has been allowed to fetch its share.
	copying bool
}

// decide returns the verdict for a new measurement. last says what has been done to free space.
func (j *judge) decide(u DiskUsage, last *schedule, now time.Time) multiregion.Disk {
	s, headroom, held := j.shortage, u.headroom(), u.Bytes+u.Pending
	promised := headroom < margin && last.promisesRoom(u, now)
	graced := promised && !u.Outlook.Dispensable && held < j.graceFrom+grace && (s == nil || !s.graceSpent || u.Discardable > s.spentAt)
	if !graced || held < j.graceFrom || s == nil && headroom >= 0 {
		j.graceFrom = held
	}
	switch {
	case s == nil && headroom >= 0:
		return ample
	case s == nil && graced:
		return inGrace
	case s == nil:
		s = &shortage{}
		j.shortage = s
	}
	if promised && !graced {
		s.graceSpent = true
		s.spentAt = u.Discardable
	}
	if s.last != last || u.overhead() < s.overhead {
		s.last = last
		s.overhead = u.overhead()
	}

	hasRoom, mayCopy := s.hasRoom(u, now), s.mayCopy(u)
	switch {
	case hasRoom && (headroom >= ampleHeadroom || now.Sub(s.roomSince) >= probation):
		j.shortage = nil
		return ample
	case hasRoom, mayCopy:
		return catchingUp
	case graced:
		return inGrace
	}
	return short
}

// allowance is the largest snapshot that a short node accepts because a quorum needs it. It is a
// third of the room, since the snapshot takes its size once on the disk and once more in the next
// rewrite, and may be larger than it says.
func (u DiskUsage) allowance() int64 {
	if !u.Outlook.Known || u.Outlook.Dispensable {
		return 0
	}
	// It is rounded down to whole MiB, so that the verdict seldom changes.
	return max(u.roomAfterReclaim()/3, 0) &^ (1<<20 - 1)
}

// caughtUp returns the usage as it would be once the node held its present share of the regions, and
// had freed all else.
func (s *shortage) caughtUp(u DiskUsage) DiskUsage {
	return u.withStored(u.storedFor(u.Outlook.Bytes) + s.overhead)
}

// hasRoom reports whether the node has a margin now, and would have headroom after catching up.
// Without the second condition it would come back only to fill up again.
func (s *shortage) hasRoom(u DiskUsage, now time.Time) bool {
	if u.headroom() < margin || u.Outlook.Known && s.caughtUp(u).headroom() < 0 {
		s.roomSince = time.Time{}
		return false
	}
	if s.roomSince.IsZero() {
		s.roomSince = now
	}
	return true
}

// mayCopy reports whether the cluster's data has shrunk so far that the node would gain room by
// catching up. It must then be allowed to, although it is short, because a node that takes no data
// never learns of the deletions.
func (s *shortage) mayCopy(u DiskUsage) bool {
	o := u.Outlook
	if !o.Known {
		return s.copying && u.Room >= engine.MinRoom+margin
	}
	if u.Room < engine.MinRoom+margin || s.caughtUp(u).headroom() < margin {
		s.shareFits = false
		s.copying = false
		return false
	}
	if !s.shareFits {
		s.shareFits = true
		s.fitsAt = o.Compacted
	}
	// The new copies of the regions arrive beside the old ones, and a rewrite must still fit then.
	// Until the safe point has followed the compaction, they would also bring all the versions that
	// it freed.
	copied := u.withStored(u.stored() + u.storedFor(o.Bytes))
	copied.TableWaste = u.Tables
	s.copying = s.copying || o.SafePoint >= s.fitsAt-1 && copied.canReclaim()
	return s.copying
}
