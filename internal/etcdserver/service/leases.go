package service

import (
	"cmp"
	"context"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// The memory that a response takes for each of a lease's keys, beside the key's bytes, and for each lease in a list.
const (
	listedKeyBytes   = 32
	listedLeaseBytes = 128
)

// Leases is etcd's Lease service.
type Leases struct {
	writer     *request.Writer
	authorizer *request.Authorizer
	waiter     *request.Waiter
	headers    Headers
	clock      *LeaseClock
}

// NewLeases returns the Lease service.
func NewLeases(p request.Path, h Headers, clock *LeaseClock) *Leases {
	return &Leases{writer: p.Writer, authorizer: p.Authorizer, waiter: p.Waiter, headers: h, clock: clock}
}

// Grant creates a lease.
func (l *Leases) Grant(ctx context.Context, req *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	outcome, _, err := l.writer.Write(ctx, req)
	if err != nil {
		return nil, err
	}
	return &pb.LeaseGrantResponse{Header: l.headers.At(outcome.Revision), ID: int64(outcome.Lease), TTL: outcome.TTL}, nil
}

// Revoke ends a lease and deletes its keys, in one revision.
func (l *Leases) Revoke(ctx context.Context, req *pb.LeaseRevokeRequest) (*pb.LeaseRevokeResponse, error) {
	outcome, _, err := l.writer.Write(ctx, req)
	if err != nil {
		return nil, err
	}
	// The outcome has the revision before the request. Deleting the lease's keys made the next one.
	if outcome.Changed {
		outcome.Revision++
	}
	return &pb.LeaseRevokeResponse{Header: l.headers.At(outcome.Revision)}, nil
}

// Renew starts a lease's TTL anew. For a lease that has ended it answers TTL 0.
func (l *Leases) Renew(ctx context.Context, req *pb.LeaseKeepAliveRequest) (*pb.LeaseKeepAliveResponse, error) {
	outcome, _, err := l.writer.Write(ctx, req)
	if err != nil {
		return nil, err
	}
	return &pb.LeaseKeepAliveResponse{Header: l.headers.At(outcome.Revision), ID: req.ID, TTL: outcome.TTL}, nil
}

// TimeToLive describes a lease. For one that does not exist it answers TTL -1.
func (l *Leases) TimeToLive(ctx context.Context, req *pb.LeaseTimeToLiveRequest) (resp *pb.LeaseTimeToLiveResponse, err error) {
	id := mvcc.LeaseID(req.ID)
	err = l.waiter.Retry(ctx, func() (bool, error) {
		view, err := l.authorizer.AuthorizedView(ctx, func(r auth.Rights) error {
			if req.Keys {
				return r.ReadLease(id)
			}
			return r.Known()
		})
		if err != nil {
			return true, err
		}
		resp = &pb.LeaseTimeToLiveResponse{Header: l.headers.At(view.Revision), ID: req.ID, TTL: -1}
		lease, found := view.Leases.Get(id)
		if !found {
			return true, nil
		}
		remaining, err := l.clock.remainingOnLeader(ctx, id)
		resp.TTL, resp.GrantedTTL = int64(remaining/time.Second), lease.TTL
		// If the leader did not answer, the whole call is tried again: the leader may have changed, or the lease ended.
		if answered := err == nil; !answered || !req.Keys {
			return answered, nil
		}
		resp.Keys, err = keysOfLease(ctx, view.Leases, lease)
		return true, err
	})
	return resp, err
}

// keysOfLease charges the list to ctx's reservation of memory before it builds it. The
// size follows from the lease's RevocationMemory, which also counts each key's bytes.
func keysOfLease(ctx context.Context, table *lease.Table, l lease.Lease) (keys [][]byte, err error) {
	reservation := admission.From(ctx)
	size := l.RevocationMemory + int64(l.Keys)*(listedKeyBytes-mvcc.DeletionMemory(nil))
	err = reservation.Run(ctx, func() error {
		if err := reservation.Use(size, size); err != nil {
			return err
		}
		keys = make([][]byte, 0, l.Keys)
		for k := range table.Keys(l.ID) {
			keys = append(keys, k.Key)
		}
		return nil
	})
	return keys, err
}

// List returns the leases, the first to end first.
func (l *Leases) List(ctx context.Context, _ *pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error) {
	view, err := l.authorizer.AuthorizedView(ctx, auth.Rights.ReadAllLeases)
	if err != nil {
		return nil, err
	}
	resp := &pb.LeaseLeasesResponse{Header: l.headers.At(view.Revision)}
	reservation, table := admission.From(ctx), view.Leases
	size := int64(table.Len()) * listedLeaseBytes
	return resp, reservation.Run(ctx, func() error {
		err := reservation.Use(size, size)
		if err == nil {
			resp.Leases = l.byDeadline(table)
		}
		return err
	})
}

func (l *Leases) byDeadline(table *lease.Table) []*pb.LeaseStatus {
	type timed struct {
		id        mvcc.LeaseID
		remaining time.Duration
	}
	now := l.clock.now()
	all := make([]timed, 0, table.Len())
	for each := range table.All() {
		remaining, _ := l.clock.timers.Remaining(now, each.ID)
		all = append(all, timed{each.ID, remaining})
	}
	slices.SortFunc(all, func(a, b timed) int { return cmp.Or(cmp.Compare(a.remaining, b.remaining), cmp.Compare(a.id, b.id)) })
	statuses := make([]*pb.LeaseStatus, len(all))
	for i, each := range all {
		statuses[i] = &pb.LeaseStatus{ID: int64(each.id)}
	}
	return statuses
}
