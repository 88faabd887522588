package sequencer

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
)

const expiriesPerTick = 1000

// doChores makes the decisions that time calls for. They are ordinary records,
// which die with the leader's term if they are not committed.
func (s *sequencer) doChores() {
	now, state := s.Env.Loop.Now(), s.decider.state
	for _, due := range s.Timers.Due(expiriesPerTick) {
		s.enqueue(&task{own: expire(due), lease: due.ID})
	}
	s.forgetRetries(now)
	if safePoint := s.safePoints.highest(now, state); safePoint > state.SafePoint {
		s.enqueue(&task{own: always(journal.Discard{SafePoint: safePoint})})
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
