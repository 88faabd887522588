package leader

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/etcdserver/sequencer"
)

// expiriesPerTick bounds the expiries that one tick puts in the way of clients' writes.
const expiriesPerTick = 1000

// expireLease returns the decision to revoke a lease that has run out. It comes to
// nothing if a renewal or a revocation was decided first, even one that is not
// committed yet. Like any revocation it is not made while the CORRUPT alarm is
// raised; the lease then stays due, and each tick tries again.
func expireLease(due lease.Expiry) sequencer.Decision {
	decide := func(s *journal.State) (journal.Record, bool) {
		l, found := s.Leases.Get(due.ID)
		if !found || l.Renewal != due.Renewal || s.Alarmed(pb.AlarmType_CORRUPT) {
			return journal.Record{}, false
		}
		return sequencer.RevokeLease(s, due.ID), true
	}
	return sequencer.Decision{Decide: decide, Revokes: due.ID}
}
