package rpc

import (
	"context"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/compat/ports"
	"github.com/hmetcd/hmetcd/internal/compat/relay"
)

// frameOverhead is what gRPC holds for a queued message, beside its bytes.
const frameOverhead = 256

// budgeter keeps large messages and the number of streams within the member's budget. As
// interceptors, it gives a call a reservation, which the member charges as it builds the response,
// and holds that until the client has the response.
type budgeter struct {
	budget    *admission.Budget
	maxTxnOps int
	// gatewayCalls takes the large responses to the JSON gateway's calls.
	gatewayCalls relay.Calls
	// These count the open streams.
	streams, renewalStreams atomic.Int64
}

func (b *budgeter) interceptors() []grpc.ServerOption {
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(b.interceptUnary), grpc.ChainStreamInterceptor(b.interceptStream)}
}

func mayHaveLargeResponse(request any) bool {
	switch request := request.(type) {
	case *pb.RangeRequest, *pb.TxnRequest, *pb.DeleteRangeRequest, *pb.LeaseTimeToLiveRequest, *pb.LeaseLeasesRequest:
		return true
	case *pb.PutRequest:
		return request.PrevKv
	}
	return false
}

func (b *budgeter) interceptUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if !mayHaveLargeResponse(request) {
		return handler(ctx, request)
	}
	ctx, reservation := b.budget.ForCall(ctx)
	response, err := handler(ctx, request)
	if err != nil || !reservation.Holds() {
		reservation.Release()
		return response, err
	}
	return b.track(ctx, response.(proto.Message), reservation, reservation.Release), nil
}

// track returns what gRPC is to send in place of a response, so that done is called when the client
// has received the response or is gone.
func (b *budgeter) track(ctx context.Context, response proto.Message, reservation *admission.Reservation, done func()) any {
	if call := b.gatewayCallOf(ctx); call != nil {
		return call.Offer(response, reservation, done)
	}
	p := &trackedResponse{response: response, reservation: reservation, hangUp: func() {}, done: done}
	// Only closing the connection takes a message back from gRPC. Even the call's status would
	// queue behind the message.
	if conn, ok := connectionOf(ctx); ok {
		p.hangUp = conn.HangUp
	}
	return p
}

func connectionOf(ctx context.Context) (conn ports.Connection, ok bool) {
	if from, known := peer.FromContext(ctx); known {
		conn, ok = from.AuthInfo.(ports.Connection)
	}
	return conn, ok
}

// gatewayCallOf returns nil unless the call comes from the JSON gateway, and that still waits for
// it.
func (b *budgeter) gatewayCallOf(ctx context.Context) *relay.Call {
	if p, ok := peer.FromContext(ctx); ok && p.Addr != nil && p.Addr.Network() == ports.PipeNetwork {
		return b.gatewayCalls.Find(ctx)
	}
	return nil
}

func (b *budgeter) interceptStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	// Renewals are counted apart, so that no flood of watches keeps them out.
	open := &b.streams
	if info.FullMethod == pb.Lease_LeaseKeepAlive_FullMethodName {
		open = &b.renewalStreams
	}
	defer open.Add(-1)
	if open.Add(1) > b.budget.Streams {
		return rpctypes.ErrGRPCRequestTooManyRequests
	}
	if info.FullMethod == pb.Watch_Watch_FullMethodName || info.FullMethod == pb.KV_RangeStream_FullMethodName {
		paced := &pacedStream{ServerStream: stream, budgeter: b}
		paced.ctx, paced.reservation = b.budget.ForStream(stream.Context())
		stream = paced
	}
	return handler(service, stream)
}

// pacedStream is a stream whose SendMsg waits until gRPC holds little of what was sent. The
// stream's reservation thus covers all but that little. Whoever sends on the stream releases the
// reservation.
type pacedStream struct {
	grpc.ServerStream
	budgeter    *budgeter
	ctx         context.Context
	reservation *admission.Reservation
	// unconfirmed is the memory of the messages since the last one that was seen to be written.
	unconfirmed int
}

func (s *pacedStream) Context() context.Context { return s.ctx }

func (s *pacedStream) SendMsg(message any) error {
	response := message.(proto.Message)
	s.unconfirmed += frameOverhead + proto.Size(response)
	if s.unconfirmed <= admission.Small {
		return s.ServerStream.SendMsg(response)
	}
	s.unconfirmed = 0
	written := make(chan struct{})
	if err := s.ServerStream.SendMsg(s.budgeter.track(s.ctx, response, s.reservation, func() { close(written) })); err != nil {
		return err
	}
	select {
	case <-written:
	case <-s.ctx.Done():
	}
	return toStatus(s.ctx.Err())
}
