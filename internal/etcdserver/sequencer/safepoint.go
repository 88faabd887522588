package sequencer

import (
	"math"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	// keepCompacted is the longest that an outcome stays in the history, unless the
	// clock is set. A repeat whose outcome has outlived its versions times out.
	keepCompacted = journal.DedupWindow + clockSkew + forgetStep
	// bulkyBytes is the most that is kept of what the change at a compaction point replaced. A
	// deletion of most keys is often the last change before the compaction that should free them.
	bulkyBytes = 1 << 20
	// holdLife is how long a hold outlasts the member that stops repeating it.
	holdLife = 30 * time.Second
)

// SafePointNotice is what a member tells all the others of the versions in use. It
// is not logged: if it is lost a long read fails, or space comes back later.
type SafePointNotice struct {
	// Held is the highest safe point that the sender can bear, or Unheld.
	Held mvcc.Revision
	// Unused is a safe point below which no member has a request under way.
	Unused mvcc.Revision
}

// Unheld is the Held of a member that can bear any safe point.
const Unheld = mvcc.Revision(math.MaxInt64)

// Announce sends a notice to every member, since any may lead next.
func (in *Intake) Announce(n SafePointNotice) {
	var w wire.Writer
	n.Held.Encode(&w)
	n.Unused.Encode(&w)
	for _, m := range in.config.Journal.View().Members {
		in.config.Env.Network.Send(m.ID, channel.SafePoint, w)
	}
}

func (in *Intake) handleSafePoint(from raftimpl.NodeID, payload []byte) {
	r := wire.NewReader(payload)
	if n := (SafePointNotice{mvcc.DecodeRevision(r), mvcc.DecodeRevision(r)}); r.Finish() == nil {
		in.safePoints.take(in.config.Env.Loop.Now(), from, n)
	}
}

// safe points decides when the versions that a compaction hid may be discarded. Every
// member keeps one, so that an election does not start the wait anew.
type safePoints struct {
	// waiting are the compactions whose versions are still kept, oldest first.
	waiting []safePointSince
	holds   map[raftimpl.NodeID]safePointSince
	unused  mvcc.Revision
}

type safePointSince struct {
	safePoint mvcc.Revision
	since     time.Time
}

func (f *safePoints) take(now time.Time, from raftimpl.NodeID, n SafePointNotice) {
	f.holds[from], f.unused = safePointSince{n.Held, now}, max(f.unused, n.Unused)
}

func (f *safePoints) note(now time.Time, s *journal.Summary) {
	for len(f.waiting) > 0 && f.waiting[0].safePoint <= s.SafePoint {
		f.waiting = f.waiting[1:]
	}
	if safePoint := s.Discardable(); safePoint > s.SafePoint && (len(f.waiting) == 0 || safePoint > f.waiting[len(f.waiting)-1].safePoint) {
		f.waiting = append(f.waiting, safePointSince{safePoint, now})
	}
}

// highest is the safe point that no outcome in the history, and no hold, needs versions below.
func (f *safePoints) highest(now time.Time, s *journal.State) (safePoint mvcc.Revision) {
	for _, due := range f.waiting {
		if now.Sub(due.since) <= keepCompacted {
			break
		}
		safePoint = due.safePoint
	}
	// An application may repeat its request when no member has it under way.
	if s.Retries.Len() == 0 {
		safePoint = max(safePoint, min(f.unused, s.Discardable()))
	}
	for _, hold := range f.holds {
		if now.Sub(hold.since) < holdLife {
			safePoint = min(safePoint, hold.safePoint)
		}
	}
	return safePoint
}
