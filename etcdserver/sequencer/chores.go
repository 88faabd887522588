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

// chores are the decisions that time calls for. They are ordinary records,
// which die with the leader's term if they are not committed.
type chores struct {
	sequencer *sequencer
	// compactions are those whose old versions are still kept, oldest first.
	compactions []compaction
	newest      mvcc.Revision
}

type compaction struct {
	revision mvcc.Revision
	seen     time.Time
}

func (c *chores) run() {
	s := c.sequencer
	now, state := s.Env.Loop.Now(), s.decider.state
	for _, due := range s.Timers.Due(expiriesPerTick) {
		s.enqueue(&task{own: expire(due), lease: due.ID})
	}
	if n, oldest := state.History.Retries(); n > 0 && oldest < now.Add(-journal.HistoryWindow-forgetStep).UnixMilli() {
		s.enqueue(&task{own: always(journal.Forget{Horizon: now.Add(-journal.HistoryWindow).UnixMilli()})})
	}
	c.discard(now, state)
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

// discard gives up compacted versions once the history can hold no outcome
// from before the compaction, whose response would need them. The floor stays
// one below, where an event at the compaction point finds its previous value.
func (c *chores) discard(now time.Time, state *journal.State) {
	if state.Compacted > max(c.newest, state.Floor+1) {
		c.newest = state.Compacted
		c.compactions = append(c.compactions, compaction{state.Compacted, now})
	}
	var floor mvcc.Revision
	for len(c.compactions) > 0 && now.Sub(c.compactions[0].seen) > keepCompacted {
		floor, c.compactions = c.compactions[0].revision-1, c.compactions[1:]
	}
	if floor > 0 {
		c.sequencer.enqueue(&task{own: always(journal.Discard{Floor: floor})})
	}
}
