package sequencer

import (
	"math"
	"time"

	"github.com/hmetcd/hmetcd/etcdserver/journal"
	"github.com/hmetcd/hmetcd/mvcc"
	"github.com/hmetcd/hmetcd/raftimpl"
	"github.com/hmetcd/hmetcd/raftimpl/wire"
)

const (
	// keepCompacted is the longest that an outcome stays in the history, unless the
	// clock is set. A repeat whose outcome has outlived its versions times out.
	keepCompacted = journal.HistoryWindow + clockSkew + forgetStep
	// bulkyBytes is the most that is kept of what the change at a compaction point replaced. A
	// deletion of most keys is often the last change before the compaction that should free them.
	bulkyBytes = 1 << 20
	// holdLife is how long a hold outlasts the member that stops repeating it.
	holdLife = 30 * time.Second
)

// FloorNotice is what a member tells all the others of the versions in use. It
// is not logged: if it is lost a long read fails, or space comes back later.
type FloorNotice struct {
	// Held is the highest floor that the sender can bear, or Unheld.
	Held mvcc.Revision
	// Unused is a floor below which no member has a request under way.
	Unused mvcc.Revision
}

// Unheld is the Held of a member that can bear any floor.
const Unheld = mvcc.Revision(math.MaxInt64)

// Announce sends a notice to every member, since any may lead next.
func (in *Intake) Announce(n FloorNotice) {
	var w wire.Writer
	n.Held.Encode(&w)
	n.Unused.Encode(&w)
	for _, m := range in.config.Journal.View().Members {
		in.config.Env.Network.Send(m.ID, channelFloor, w)
	}
}

func (in *Intake) handleFloor(from raftimpl.NodeID, payload []byte) {
	r := wire.NewReader(payload)
	if n := (FloorNotice{mvcc.DecodeRevision(r), mvcc.DecodeRevision(r)}); r.Finish() == nil {
		in.floors.take(in.config.Env.Loop.Now(), from, n)
	}
}

// floors decides when the versions that a compaction hid may be discarded. Every
// member keeps one, so that an election does not start the wait anew.
type floors struct {
	// waiting are the compactions whose versions are still kept, oldest first.
	waiting []floorSince
	holds   map[raftimpl.NodeID]floorSince
	unused  mvcc.Revision
}

type floorSince struct {
	floor mvcc.Revision
	since time.Time
}

func (f *floors) take(now time.Time, from raftimpl.NodeID, n FloorNotice) {
	f.holds[from], f.unused = floorSince{n.Held, now}, max(f.unused, n.Unused)
}

func (f *floors) note(now time.Time, s *journal.Summary) {
	for len(f.waiting) > 0 && f.waiting[0].floor <= s.Floor {
		f.waiting = f.waiting[1:]
	}
	if floor := s.Discardable(); floor > s.Floor && (len(f.waiting) == 0 || floor > f.waiting[len(f.waiting)-1].floor) {
		f.waiting = append(f.waiting, floorSince{floor, now})
	}
}

// highest is the floor that no outcome in the history, and no hold, needs versions below.
func (f *floors) highest(now time.Time, s *journal.State) (floor mvcc.Revision) {
	for _, due := range f.waiting {
		if now.Sub(due.since) <= keepCompacted {
			break
		}
		floor = due.floor
	}
	// An application may repeat its request when no member has it under way.
	if s.Retries.Len() == 0 {
		floor = max(floor, min(f.unused, s.Discardable()))
	}
	for _, hold := range f.holds {
		if now.Sub(hold.since) < holdLife {
			floor = min(floor, hold.floor)
		}
	}
	return floor
}
