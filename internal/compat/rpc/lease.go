package rpc

import (
	"context"
	"errors"
	"io"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// maxRenewals is how many renewals of one stream may be unanswered. Beyond it the stream is not
// read.
const maxRenewals = 256

// Leases is the part of a member that grants, renews and revokes leases.
type Leases interface {
	Grant(context.Context, *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error)
	Revoke(context.Context, *pb.LeaseRevokeRequest) (*pb.LeaseRevokeResponse, error)
	Renew(context.Context, *pb.LeaseKeepAliveRequest) (*pb.LeaseKeepAliveResponse, error)
	TimeToLive(context.Context, *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error)
	List(context.Context, *pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error)
}

// leaseService serves etcd's Lease service.
type leaseService struct {
	pb.UnimplementedLeaseServer
	*dispatcher
	leases Leases
}

func (s *leaseService) LeaseGrant(ctx context.Context, r *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	return serveWrite(ctx, s.dispatcher, r, nil, s.leases.Grant)
}

func (s *leaseService) LeaseRevoke(ctx context.Context, r *pb.LeaseRevokeRequest) (*pb.LeaseRevokeResponse, error) {
	return serveWrite(ctx, s.dispatcher, r, nil, s.leases.Revoke)
}

func (s *leaseService) LeaseTimeToLive(ctx context.Context, r *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error) {
	return serveUnary(ctx, s.dispatcher, r, nil, s.leases.TimeToLive)
}

func (s *leaseService) LeaseLeases(ctx context.Context, r *pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error) {
	return serveUnary(ctx, s.dispatcher, r, nil, s.leases.List)
}

func (s *leaseService) LeaseKeepAlive(stream pb.Lease_LeaseKeepAliveServer) error {
	return s.endlessStream(stream.Context(), func(ctx context.Context) error { return s.keepAlive(ctx, stream) })
}

// result is what a call returned, on its way to another goroutine.
type result[T any] struct {
	value T
	err   error
}

type renewal = result[*pb.LeaseKeepAliveResponse]

// keepAlive runs a stream's renewals concurrently, and answers them in order. Each takes a
// consensus round, and clientv3 renews all its leases on one stream, so a client with many leases
// would lose some if they ran one at a time.
func (s *leaseService) keepAlive(ctx context.Context, stream pb.Lease_LeaseKeepAliveServer) error {
	var renewing sync.WaitGroup
	defer renewing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	// A nil channel turns its case of the select off. requests becomes nil when the client has
	// closed its side of the stream.
	requests := receive(ctx, stream)
	var unanswered []chan renewal
	for requests != nil || len(unanswered) > 0 {
		next := requests
		if len(unanswered) == maxRenewals {
			next = nil
		}
		var oldest chan renewal
		if len(unanswered) > 0 {
			oldest = unanswered[0]
		}
		select {
		case request := <-next:
			if errors.Is(request.err, io.EOF) {
				requests = nil
				continue
			}
			if request.err != nil {
				return request.err
			}
			done := make(chan renewal, 1)
			unanswered = append(unanswered, done)
			renewing.Go(func() {
				response, err := s.leases.Renew(ctx, request.value)
				done <- renewal{response, err}
			})
		case response := <-oldest:
			unanswered = unanswered[1:]
			if response.err != nil {
				return response.err
			}
			if err := stream.Send(response.value); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// receive yields a stream's requests and then its error. Nothing waits for its goroutine, because a
// Recv is interrupted only when the handler returns.
func receive(ctx context.Context, stream pb.Lease_LeaseKeepAliveServer) <-chan result[*pb.LeaseKeepAliveRequest] {
	requests := make(chan result[*pb.LeaseKeepAliveRequest])
	go func() {
		for r := (result[*pb.LeaseKeepAliveRequest]{}); r.err == nil; {
			r.value, r.err = stream.Recv()
			select {
			case requests <- r:
			case <-ctx.Done():
				return
			}
		}
	}()
	return requests
}
