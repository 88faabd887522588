package rpc

import (
	"context"
	"io"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
)

var endlessMethods = []string{pb.Watch_Watch_FullMethodName, pb.Lease_LeaseKeepAlive_FullMethodName, healthpb.Health_Watch_FullMethodName}

// open starts a stream with one empty request, and delivers the error that ends it.
func (r rig) open(t *testing.T, method string, pairs ...string) <-chan error {
	ctx := metadata.AppendToOutgoingContext(t.Context(), pairs...)
	stream, err := r.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	wantStatus(t, err, nil)
	if method != pb.Lease_LeaseKeepAlive_FullMethodName {
		// Sending half-closes this kind of stream, which would end a keep-alive.
		wantStatus(t, stream.SendMsg(&emptypb.Empty{}), nil)
	}
	ended := make(chan error, 1)
	go func() {
		for err == nil {
			err = stream.RecvMsg(&emptypb.Empty{})
		}
		ended <- err
	}()
	synctest.Wait()
	return ended
}

func wantOpen(t *testing.T, ended <-chan error) {
	t.Helper()
	synctest.Wait()
	if len(ended) > 0 {
		t.Fatalf("the stream ended: %v", <-ended)
	}
}

func TestStreamsThatRequireALeader(t *testing.T) {
	for _, method := range endlessMethods {
		t.Run(method, func(t *testing.T) {
			withRig(t, nil, func(t *testing.T, r rig) {
				strict, lax := r.open(t, method, "hasleader", "true"), r.open(t, method)
				r.setLeader(0)
				wantStatus(t, <-r.open(t, method, "hasleader", "true"), rpctypes.ErrGRPCNoLeader)
				time.Sleep(2 * time.Second)
				r.setLeader(2)
				time.Sleep(time.Minute)
				wantOpen(t, strict)

				lost := time.Now()
				r.setLeader(0)
				time.Sleep(time.Second)
				r.setLeader(0)
				wantStatus(t, <-strict, rpctypes.ErrGRPCNoLeader)
				if took := time.Since(lost); took != 3*time.Second {
					t.Errorf("ended after %v", took)
				}
				wantOpen(t, lax)
			})
		})
	}
}

func TestPingsEveryTenSecondsAreAllowed(t *testing.T) {
	pings := grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second})
	for minTime, wantEnded := range map[string]int{"5s": 0, "1m": 1} {
		withRig(t, map[string]string{"grpc-keepalive-min-time": minTime}, func(t *testing.T, r rig) {
			ended := r.open(t, pb.Watch_Watch_FullMethodName)
			time.Sleep(10 * time.Minute)
			if len(ended) != wantEnded {
				t.Errorf("with a minimum of %s, %d streams ended", minTime, len(ended))
			}
		}, pings)
	}
}

func blockUntil(release <-chan struct{}) func(context.Context, proto.Message) error {
	return func(ctx context.Context, _ proto.Message) error {
		select {
		case <-release:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestShutdownEndsStreamsAndWaitsForCalls(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r rig) {
		release := make(chan struct{})
		r.onCall(blockUntil(release))
		var streams []<-chan error
		for _, method := range endlessMethods {
			streams = append(streams, r.open(t, method))
		}
		chunks, err := pb.NewKVClient(r.conn).RangeStream(t.Context(), &pb.RangeRequest{Key: key})
		wantStatus(t, err, nil)
		put := make(chan error)
		go func() { put <- keyCalls(key)[1].on(t.Context(), r) }()
		synctest.Wait()

		stopped := make(chan error, 1)
		go func() {
			r.server.Shutdown(t.Context())
			stopped <- nil
		}()
		for _, ended := range streams {
			wantStatus(t, <-ended, rpctypes.ErrGRPCStopped)
		}
		wantOpen(t, stopped)
		close(release)
		wantStatus(t, <-put, nil)
		if chunk, err := chunks.Recv(); chunk.GetRangeResponse().GetCount() != 7 {
			t.Errorf("got %v, %v", chunk, err)
		}
		wantStatus(t, <-stopped, nil)
	})
}

func TestShutdownIsBounded(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r rig) {
		r.onCall(blockUntil(nil))
		put := make(chan error)
		go func() { put <- keyCalls(key)[1].on(t.Context(), r) }()
		silent, err := r.listener.Dial()
		wantStatus(t, err, nil)
		defer func() { wantStatus(t, silent.Close(), nil) }()
		synctest.Wait()

		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		r.server.Shutdown(ctx)
		if took := time.Since(start); took != 5*time.Second || <-put == nil {
			t.Errorf("took %v", took)
		}
	})
}

func (r rig) renew(t *testing.T, leases int64) pb.Lease_LeaseKeepAliveClient {
	stream, err := pb.NewLeaseClient(r.conn).LeaseKeepAlive(t.Context())
	wantStatus(t, err, nil)
	for id := range leases {
		wantStatus(t, stream.Send(&pb.LeaseKeepAliveRequest{ID: id}), nil)
	}
	wantStatus(t, stream.CloseSend(), nil)
	return stream
}

func wantRenewals(t *testing.T, stream pb.Lease_LeaseKeepAliveClient, leases int64, then error) {
	t.Helper()
	for id := range leases {
		if response, err := stream.Recv(); err != nil || response.ID != id {
			t.Fatalf("answer %d is %v, %v", id, response, err)
		}
	}
	_, err := stream.Recv()
	wantStatus(t, err, then)
}

func TestRenewalsRunTogetherAndAreAnsweredInOrder(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r rig) {
		release := make(chan struct{})
		r.onCall(func(_ context.Context, m proto.Message) error {
			<-release
			time.Sleep(time.Duration(rand.New(rand.NewPCG(uint64(m.(*pb.LeaseKeepAliveRequest).ID), 0)).IntN(1000)))
			return nil
		})
		stream := r.renew(t, 3*maxRenewals)
		if n := r.settledCalls(); n != maxRenewals {
			t.Errorf("%d renewals at once", n)
		}
		close(release)
		wantRenewals(t, stream, 3*maxRenewals, io.EOF)
	})
}

func TestAFailedRenewalEndsTheStreamInItsTurn(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r rig) {
		r.onCall(func(ctx context.Context, m proto.Message) error {
			switch id := m.(*pb.LeaseKeepAliveRequest).ID; {
			case id < 3:
				time.Sleep(time.Second)
				return nil
			case id == 3:
				return request.ErrTimeout
			}
			return blockUntil(nil)(ctx, m)
		})
		wantRenewals(t, r.renew(t, 10), 3, rpctypes.ErrGRPCTimeout)
	})
}
