package leader

import (
	"math"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	// keepCompacted is how long versions stay readable after a compaction has hidden
	// them. The response to a repeated request is rebuilt from old versions, and this is
	// the longest that an application's request is remembered, unless the clock is set.
	// A repeat whose outcome has outlived its versions times out.
	keepCompacted = journal.DedupWindow + journal.MaxClockSkew + forgetStep
	// holdTimeout is how long a hold lasts after its member last announced it.
	holdTimeout = 30 * time.Second
)

// SafePointNotice is what a member tells all members about the old versions that
// are in use. It is not logged. If one is lost, a long read may fail, or space
// comes back later than it could have.
type SafePointNotice struct {
	// Held is the revision above which the GC safe point must not go, because the sender
	// is reading there. It replaces the sender's earlier hold, and is Unheld if it has none.
	Held mvcc.Revision
	// Unused, if it is not zero, is a revision below which the sender has found that no
	// member's request still reads. The safe point may go there without the usual wait.
	Unused mvcc.Revision
}

// Unheld is the Held of a member that does not hold the safe point back.
const Unheld = mvcc.Revision(math.MaxInt64)

func (n SafePointNotice) encode() []byte {
	var w wire.Writer
	n.Held.Encode(&w)
	n.Unused.Encode(&w)
	return w
}

func decodeSafePointNotice(payload []byte) (SafePointNotice, error) {
	r := wire.NewReader(payload)
	n := SafePointNotice{Held: mvcc.DecodeRevision(r), Unused: mvcc.DecodeRevision(r)}
	return n, r.Finish()
}

// safePointTracker works out how far the safe point may advance, which lets the
// regions discard the versions that a compaction has hidden. Only the leader acts
// on it, but every member keeps one up to date.
type safePointTracker struct {
	// pending has, for each compaction that the safe point has not followed yet, the safe
	// point that it permits and when this member applied it. The oldest is first.
	pending []timedSafePoint
	// holds has each member's last Held, and when that arrived.
	holds map[raftimpl.NodeID]timedSafePoint
	// unused is the highest Unused of any notice.
	unused mvcc.Revision
}

type timedSafePoint struct {
	safePoint mvcc.Revision
	since     time.Time
}

func newSafePointTracker() *safePointTracker {
	return &safePointTracker{holds: map[raftimpl.NodeID]timedSafePoint{}}
}

func (t *safePointTracker) noteNotice(now time.Time, from raftimpl.NodeID, n SafePointNotice) {
	t.holds[from] = timedSafePoint{n.Held, now}
	t.unused = max(t.unused, n.Unused)
}

// noteCompaction starts the wait for the latest compaction in the committed state,
// if it is new, and drops the compactions that the safe point has followed.
func (t *safePointTracker) noteCompaction(now time.Time, s *journal.Summary) {
	for len(t.pending) > 0 && t.pending[0].safePoint <= s.SafePoint {
		t.pending = t.pending[1:]
	}
	target := s.Discardable()
	isNew := len(t.pending) == 0 || target > t.pending[len(t.pending)-1].safePoint
	if target > s.SafePoint && isNew {
		t.pending = append(t.pending, timedSafePoint{target, now})
	}
}

// highest returns the highest safe point that neither a repeated request nor a hold
// needs versions below. It may be lower than the present safe point.
func (t *safePointTracker) highest(now time.Time, s *journal.State) (safePoint mvcc.Revision) {
	for _, compaction := range t.pending {
		if now.Sub(compaction.since) <= keepCompacted {
			break
		}
		safePoint = compaction.safePoint
	}
	// Unused speaks only for requests under way. An application may repeat a request that has ended.
	if s.Retries.Len() == 0 {
		safePoint = max(safePoint, min(t.unused, s.Discardable()))
	}
	for _, hold := range t.holds {
		if now.Sub(hold.since) < holdTimeout {
			safePoint = min(safePoint, hold.safePoint)
		}
	}
	return safePoint
}
