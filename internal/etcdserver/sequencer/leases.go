package sequencer

import (
	"math/rand/v2"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// grantLease draws an ID from ids if the request names none.
func grantLease(s *journal.State, req *pb.LeaseGrantRequest, minTTL int64, ids *rand.Rand) journal.Record {
	id := mvcc.LeaseID(req.ID)
	switch {
	case req.TTL > lease.MaxTTL:
		return refuse(journal.ErrLeaseTTLTooLarge)
	case s.Leases.Exists(id):
		return refuse(journal.ErrLeaseExists)
	}
	for id == 0 || s.Leases.Exists(id) {
		id = mvcc.LeaseID(ids.Int64())
	}
	return renewal(id, max(req.TTL, minTTL))
}

// renewLease answers with a TTL of zero if the lease does not exist, as etcd does.
func renewLease(s *journal.State, id mvcc.LeaseID) journal.Record {
	if l, found := s.Leases.Get(id); found {
		return renewal(id, l.TTL)
	}
	return journal.Record{Outcome: journal.Outcome{Lease: id}}
}

func renewal(id mvcc.LeaseID, ttl int64) journal.Record {
	return journal.Record{Outcome: journal.Outcome{Lease: id, TTL: ttl}, Effect: journal.Renew{Lease: id, TTL: ttl}}
}

// RevokeLease returns the record that ends a lease and deletes all its keys in
// one revision. It needs no fetch, because the lease table has the keys and their sizes.
func RevokeLease(s *journal.State, id mvcc.LeaseID) journal.Record {
	l, found := s.Leases.Get(id)
	if !found {
		return refuse(mvcc.ErrLeaseNotFound)
	}
	rec := journal.Record{Writes: make([]mvcc.Write, 0, l.Keys), Effect: journal.Revoke{Lease: id}}
	for k := range s.Leases.Keys(id) {
		rec.Writes = append(rec.Writes, mvcc.Deletion(k.Key, k.Size, id, s.Revision+1))
	}
	return rec
}
