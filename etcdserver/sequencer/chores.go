package sequencer

import (
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/etcdserver/journal"
	"github.com/hmetcd/hmetcd/etcdserver/lease"
	"github.com/hmetcd/hmetcd/mvcc"
)

const (
	expiriesPerTick = 1000
	// forgetStep is how much of the history is trimmed at a time.
	forgetStep = time.Second
	// keepCompacted is the longest that an outcome stays in the history.
	keepCompacted = journal.HistoryWindow + clockSkew + forgetStep
)

// doChores makes the decisions that time calls for. They are ordinary records,
// which die with the leader's term if they are not committed.
func (s *sequencer) doChores() {
	now, state := s.Env.Loop.Now(), s.decider.state
	for _, due := range s.Timers.Due(expiriesPerTick) {
		s.enqueue(&task{own: expire(due), lease: due.ID})
	}
	if n, oldest := state.History.Retries(); n > 0 && oldest < now.Add(-journal.HistoryWindow-forgetStep).UnixMilli() {
		s.enqueue(&task{own: always(journal.Forget{Horizon: now.Add(-journal.HistoryWindow).UnixMilli()})})
	}
	if floor := s.compactions.floor(now); floor > state.Floor {
		s.enqueue(&task{own: always(journal.Discard{Floor: floor})})
	}
}

// expire drops an expiry if a later renewal is committed or under way. Like
// any revocation, it waits out a corruption alarm.
func expire(due lease.Expiry) func(*decider) (journal.Record, bool) {
	return func(d *decider) (journal.Record, bool) {
		if l, found := d.state.Leases.Get(due.ID); !found || l.Stamp != due.Stamp || d.state.Alarmed(pb.AlarmType_CORRUPT) {
			return journal.Record{}, false
		}
		return d.revoke(due.ID), true
	}
}

// compactions are those whose old versions are still kept, oldest first. Every
// member notes them, so that an election does not start their wait anew.
type compactions []compaction

type compaction struct {
	// floor is one below the compaction point, where an event at that point finds its previous value.
	floor mvcc.Revision
	seen  time.Time
}

func (c *compactions) note(now time.Time, s *journal.Summary) {
	for len(*c) > 0 && (*c)[0].floor <= s.Floor {
		*c = (*c)[1:]
	}
	if floor := s.Compacted - 1; floor > s.Floor && (len(*c) == 0 || floor > (*c)[len(*c)-1].floor) {
		*c = append(*c, compaction{floor, now})
	}
}

// floor is the highest that no outcome in the history needs versions below.
func (c *compactions) floor(now time.Time) (floor mvcc.Revision) {
	for _, due := range *c {
		if now.Sub(due.seen) <= keepCompacted {
			break
		}
		floor = due.floor
	}
	return floor
}
