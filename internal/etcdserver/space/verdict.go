package space

import (
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	// grace is the logical bytes that a disk which is short may take while space is
	// coming back, so that an alarm which is disarmed right after a compaction stays off.
	// A node that no quorum needs raises no alarm, and gets none.
	grace = 4 << 20
	// margin is the headroom that ends a shortage, so that the next write does not begin another.
	margin = 16 << 20
	// A short node shrinks its WAL, which gives it headroom that new writes soon take
	// back. So less than ampleHeadroom has to last for probation before it ends a shortage.
	ampleHeadroom = 256 << 20
	probation     = 5 * time.Second
)

var (
	ample = multiregion.Disk{Space: raftimpl.SpaceAmple}
	// catchingUp may copy the regions that it has missed, and inGrace may not.
	catchingUp = multiregion.Disk{Space: raftimpl.SpaceReturning}
	inGrace    = multiregion.Disk{Space: raftimpl.SpaceReturning, RefusesSnapshots: true}
	short      = multiregion.Disk{Space: raftimpl.SpaceShort, RefusesSnapshots: true}
)

// judge says, from one survey after another, whether a node is short.
type judge struct {
	// graceFrom is the least that the node has held since it last had no need of grace.
	graceFrom int64
	// shortage is nil unless the node has been short, and has not had room since.
	shortage *shortage
}

type shortage struct {
	// overhead is the least by which the tables have exceeded the logical bytes,
	// since the shortage began or they were last rewritten. The rest is waste.
	overhead int64
	last     *pass
	// graceSpent says that grace has run out, and that the next needs a compaction beyond spentAt.
	graceSpent bool
	spentAt    mvcc.Revision
	// roomSince is when the node began to have a margin, or zero if it has none.
	roomSince time.Time
	// shareFits says that the node's share has fitted ever since the compaction at fitsAt.
	shareFits bool
	fitsAt    mvcc.Revision
	copying   bool
}

func (j *judge) take(v DiskUsage, last *pass, now time.Time) multiregion.Disk {
	s, headroom, held := j.shortage, v.headroom(), v.Bytes+v.Pending
	promised := headroom < margin && last.promisesRoom(v, now)
	graced := promised && !v.Outlook.Dispensable && held < j.graceFrom+grace && (s == nil || !s.graceSpent || v.Discardable > s.spentAt)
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
		s.graceSpent, s.spentAt = true, v.Discardable
	}
	if s.last != last || v.waste() < s.overhead {
		s.last, s.overhead = last, v.waste()
	}

	hasRoom, mayCopy := s.hasRoom(v, now), s.mayCopy(v)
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

// allowance is the largest snapshot that a short node takes for a quorum's sake. The copy
// takes its size once on the disk and once in the next rewrite, and may be larger than it says.
func (v DiskUsage) allowance() int64 {
	if !v.Outlook.Known || v.Outlook.Dispensable {
		return 0
	}
	// It is in whole MiB, so that it seldom changes.
	return max(v.roomAfterReclaim()/3, 0) &^ (1<<20 - 1)
}

// caughtUp is the survey as it would be once the node held its share, and had rewritten its tables.
func (s *shortage) caughtUp(v DiskUsage) DiskUsage {
	return v.withTables(v.Outlook.Bytes + max(s.overhead, 0))
}

// hasRoom counts what the node has missed, or it would come back only to fill up again.
func (s *shortage) hasRoom(v DiskUsage, now time.Time) bool {
	if v.headroom() < margin || v.Outlook.Known && s.caughtUp(v).headroom() < 0 {
		s.roomSince = time.Time{}
		return false
	}
	if s.roomSince.IsZero() {
		s.roomSince = now
	}
	return true
}

// mayCopy reports whether the cluster has shrunk so far that the node gains room
// by catching up. A node that takes no data would never learn of the deletions.
func (s *shortage) mayCopy(v DiskUsage) bool {
	o := v.Outlook
	if !o.Known {
		return s.copying && v.Room >= engine.MinRoom+margin
	}
	if v.Room < engine.MinRoom+margin || s.caughtUp(v).headroom() < margin {
		s.shareFits, s.copying = false, false
		return false
	}
	if !s.shareFits {
		s.shareFits, s.fitsAt = true, o.Compacted
	}
	// The new copies come beside the old ones, and until the safe point has followed
	// the compaction they bring all that it freed. A rewrite must still fit then.
	copied := v.withTables(v.Tables + o.Bytes)
	copied.Bytes, copied.Keys, copied.Any = o.Bytes, o.Keys, false
	s.copying = s.copying || o.SafePoint >= s.fitsAt-1 && copied.canReclaim()
	return s.copying
}
