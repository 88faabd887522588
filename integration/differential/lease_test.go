package differential

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	// longTTL outlasts any run, since the two servers would not expire a lease at the same moment.
	longTTL   = 1_000_000
	maxTTL    = 9_000_000_000
	maxLeases = 20
	// shortLeaseID is apart from the IDs that other steps use.
	shortLeaseID = 1 << 40
)

type lease struct {
	id int64
	// renewed is no later than either server's last renewal.
	renewed time.Time
}

// anyLeaseID draws from few enough IDs that they are reused after a revoke, and collide.
func (r *run) anyLeaseID() int64 {
	if r.percent(10) {
		return oneOf[int64](r, -1, -77, math.MinInt64, math.MaxInt64)
	}
	return 1 + r.random.Int64N(2*maxLeases)
}

// leaseID is mostly that of a live lease.
func (r *run) leaseID() int64 {
	if len(r.leases) == 0 || r.percent(15) {
		return r.anyLeaseID()
	}
	return oneOf(r, r.leases...).id
}

func (r *run) findLease(id int64) int {
	return slices.IndexFunc(r.leases, func(l *lease) bool { return l.id == id })
}

func (r *run) stepGrant() {
	if len(r.leases) >= maxLeases {
		r.stepRevoke()
	}
	request := &pb.LeaseGrantRequest{ID: r.anyLeaseID(), TTL: longTTL + r.random.Int64N(longTTL)}
	if r.percent(20) {
		request.TTL = oneOf[int64](r, maxTTL, maxTTL+1, math.MaxInt64)
	}
	granted := &lease{id: request.ID, renewed: time.Now()}
	if r.sendGrant(request) {
		r.leases = append(r.leases, granted)
		r.outcomes.note("LeaseGrant: chosen ID")
	}
}

func (r *run) sendGrant(request *pb.LeaseGrantRequest) bool {
	return nil != exchange(r, "LeaseGrant", request, r.anyMember(), func(ctx context.Context, s server) (*pb.LeaseGrantResponse, error) {
		return s.LeaseGrant(ctx, request)
	})
}

// stepShortLease covers the grants that cannot stay: a generated ID differs between the servers,
// and a short TTL would run out.
func (r *run) stepShortLease() {
	request := &pb.LeaseGrantRequest{ID: oneOf[int64](r, 0, shortLeaseID), TTL: oneOf[int64](r, -5, 0, 1, 2, 3)}
	answer := exchange(r, "LeaseGrant", request, r.anyMember(), func(ctx context.Context, s server) (*pb.LeaseGrantResponse, error) {
		granted, err := s.LeaseGrant(ctx, request)
		if err != nil {
			return nil, err
		}
		_, err = s.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: granted.ID})
		if !errors.Is(err, rpctypes.ErrGRPCLeaseNotFound) {
			harness.Check(r.t, "revoking a short lease on "+s.name, err)
		}
		if request.ID == 0 {
			if granted.ID <= 0 {
				r.fail(request, "%s generated the lease ID %d", s.name, granted.ID)
			}
			granted.ID = 0
		}
		return granted, nil
	})
	r.outcomes.noteIf(answer != nil && request.ID == 0, "LeaseGrant: generated ID")
	r.outcomes.noteIf(answer != nil && answer.TTL > request.TTL, "LeaseGrant: TTL raised")
}

func (r *run) stepRevoke() {
	before := r.revision
	request := &pb.LeaseRevokeRequest{ID: r.leaseID()}
	answer := exchange(r, "LeaseRevoke", request, r.anyMember(), func(ctx context.Context, s server) (*pb.LeaseRevokeResponse, error) {
		return s.LeaseRevoke(ctx, request)
	})
	if answer != nil {
		r.leases = slices.DeleteFunc(r.leases, func(l *lease) bool { return l.id == request.ID })
		r.outcomes.noteIf(r.revision > before, "LeaseRevoke: keys deleted")
		r.outcomes.noteIf(r.revision == before, "LeaseRevoke: no keys")
	}
}

func (r *run) stepKeepAlive() {
	request := &pb.LeaseKeepAliveRequest{ID: r.leaseID()}
	i := r.findLease(request.ID)
	if i >= 0 {
		r.leases[i].renewed = time.Now()
	}
	answer := exchange(r, "LeaseKeepAlive", request, r.memberFor(true), func(ctx context.Context, s server) (*pb.LeaseKeepAliveResponse, error) {
		stream, err := s.LeaseKeepAlive(ctx)
		if err == nil {
			err = stream.Send(request)
		}
		if err != nil {
			return nil, err
		}
		return stream.Recv()
	})
	r.outcomes.noteIf(answer.GetTTL() > 0, "LeaseKeepAlive: renewed")
	r.outcomes.noteIf(answer != nil && answer.TTL == 0, "LeaseKeepAlive: unknown")
}

// stepTimeToLive holds the time that remains to its bounds. etcd lists keys in no fixed order.
func (r *run) stepTimeToLive() {
	request := &pb.LeaseTimeToLiveRequest{ID: r.leaseID(), Keys: r.percent(70)}
	answer := exchange(r, "LeaseTimeToLive", request, r.memberFor(true), func(ctx context.Context, s server) (*pb.LeaseTimeToLiveResponse, error) {
		answer, err := s.LeaseTimeToLive(ctx, request)
		if i := r.findLease(request.ID); err == nil && i >= 0 {
			least := answer.GrantedTTL - int64(math.Ceil(time.Since(r.leases[i].renewed).Seconds()))
			if answer.TTL < least || answer.TTL > answer.GrantedTTL {
				r.fail(request, "%s says %d s remain, want %d to %d", s.name, answer.TTL, least, answer.GrantedTTL)
			}
			answer.TTL = answer.GrantedTTL
			slices.SortFunc(answer.Keys, bytes.Compare)
		}
		return answer, err
	})
	r.outcomes.noteIf(len(answer.GetKeys()) > 1, "LeaseTimeToLive: keys")
	r.outcomes.noteIf(answer.GetTTL() == -1, "LeaseTimeToLive: unknown")
}

// stepListLeases ignores the order, which in etcd depends on the clock and on the member asked.
func (r *run) stepListLeases() {
	request := &pb.LeaseLeasesRequest{}
	answer := exchange(r, "LeaseLeases", request, r.memberFor(true), func(ctx context.Context, s server) (*pb.LeaseLeasesResponse, error) {
		answer, err := s.LeaseLeases(ctx, request)
		slices.SortFunc(answer.GetLeases(), func(a, b *pb.LeaseStatus) int { return cmp.Compare(a.ID, b.ID) })
		return answer, err
	})
	r.outcomes.noteIf(len(answer.GetLeases()) > 1, "LeaseLeases: several")
}
