package etcdserver

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// What a response takes for a lease's key, beside its bytes, and for a lease in the list.
const (
	listedKeyBytes   = 32
	listedLeaseBytes = 128
)

// Leases is etcd's Lease service.
type Leases struct{ access access }

// Grant creates a lease.
func (l *Leases) Grant(ctx context.Context, req *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	outcome, _, err := l.access.write(ctx, req)
	if err != nil {
		return nil, err
	}
	return &pb.LeaseGrantResponse{Header: l.access.header(outcome.Revision), ID: int64(outcome.Lease), TTL: outcome.TTL}, nil
}

// Revoke ends a lease and deletes its keys, in one revision.
func (l *Leases) Revoke(ctx context.Context, req *pb.LeaseRevokeRequest) (*pb.LeaseRevokeResponse, error) {
	outcome, _, err := l.access.write(ctx, req)
	if err != nil {
		return nil, err
	}
	if outcome.Changed {
		outcome.Revision++
	}
	return &pb.LeaseRevokeResponse{Header: l.access.header(outcome.Revision)}, nil
}

// Renew starts a lease's TTL anew. For a lease that has ended it answers TTL 0.
func (l *Leases) Renew(ctx context.Context, req *pb.LeaseKeepAliveRequest) (*pb.LeaseKeepAliveResponse, error) {
	outcome, _, err := l.access.write(ctx, req)
	if err != nil {
		return nil, err
	}
	return &pb.LeaseKeepAliveResponse{Header: l.access.header(outcome.Revision), ID: req.ID, TTL: outcome.TTL}, nil
}

// TimeToLive describes a lease. For one that does not exist it answers TTL -1.
func (l *Leases) TimeToLive(ctx context.Context, req *pb.LeaseTimeToLiveRequest) (resp *pb.LeaseTimeToLiveResponse, err error) {
	id := mvcc.LeaseID(req.ID)
	err = l.access.persist(ctx, func() (bool, error) {
		view, err := l.access.viewFor(ctx, func(r auth.Rights) error {
			if req.Keys {
				return r.ReadLease(id)
			}
			return r.Known()
		})
		if err != nil {
			return true, err
		}
		resp = &pb.LeaseTimeToLiveResponse{Header: l.access.header(view.Revision), ID: req.ID, TTL: -1}
		lease, found := view.Leases.Get(id)
		if !found {
			return true, nil
		}
		remaining, err := l.remainingOnLeader(ctx, id)
		resp.TTL, resp.GrantedTTL = int64(remaining/time.Second), lease.TTL
		if answered := err == nil; !answered || !req.Keys {
			return answered, nil
		}
		resp.Keys, err = keysOfLease(ctx, view.Leases, lease)
		return true, err
	})
	return resp, err
}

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

// remainingOnLeader asks the member that will expire the lease. This member's
// own timer is later if it has restarted.
func (l *Leases) remainingOnLeader(ctx context.Context, id mvcc.LeaseID) (time.Duration, error) {
	env := l.access.env
	ctx, cancel := context.WithTimeout(ctx, env.ElectionTimeout)
	defer cancel()
	var request wire.Writer
	request.Int(int64(id))
	var answer []byte
	var err error
	if leader := l.access.leadership.Load().Leader; leader == env.Self {
		answer, err = l.access.serveTimeToLive(ctx, request)
	} else {
		answer, err = env.Network.Call(ctx, leader, channel.TimeToLive, request)
	}
	r := wire.NewReader(answer)
	return time.Duration(r.Int()), cmp.Or(err, r.Finish())
}

func (c *core) serveTimeToLive(_ context.Context, request []byte) ([]byte, error) {
	remaining, found := c.timers.Remaining(c.env.Loop.Now(), mvcc.LeaseID(wire.NewReader(request).Int()))
	if !found {
		return nil, errors.New("the leader has no timer for the lease")
	}
	var answer wire.Writer
	answer.Int(int64(remaining))
	return answer, nil
}

// List returns the leases, the first to end first.
func (l *Leases) List(ctx context.Context, _ *pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error) {
	view, err := l.access.viewFor(ctx, auth.Rights.ReadAllLeases)
	if err != nil {
		return nil, err
	}
	resp := &pb.LeaseLeasesResponse{Header: l.access.header(view.Revision)}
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
	now, all := l.access.env.Loop.Now(), make([]timed, 0, table.Len())
	for each := range table.All() {
		remaining, _ := l.access.timers.Remaining(now, each.ID)
		all = append(all, timed{each.ID, remaining})
	}
	slices.SortFunc(all, func(a, b timed) int { return cmp.Or(cmp.Compare(a.remaining, b.remaining), cmp.Compare(a.id, b.id)) })
	statuses := make([]*pb.LeaseStatus, len(all))
	for i, each := range all {
		statuses[i] = &pb.LeaseStatus{ID: int64(each.id)}
	}
	return statuses
}
