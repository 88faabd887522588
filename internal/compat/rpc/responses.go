package rpc

import (
	"context"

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

// budgets are interceptors that keep the responses which can be large, and the streams, within the budget.
func (g *gate) budgets() []grpc.ServerOption {
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(g.budgetUnary), grpc.ChainStreamInterceptor(g.budgetStream)}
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

func (g *gate) budgetUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if !mayHaveLargeResponse(request) {
		return handler(ctx, request)
	}
	ctx, reservation := g.member.Budget.ForCall(ctx)
	response, err := handler(ctx, request)
	if err != nil || !reservation.Holds() {
		reservation.Release()
		return response, err
	}
	return g.follow(ctx, response.(proto.Message), reservation, reservation.Release), nil
}

// follow returns what gRPC is to send for a response, so that done is called when the client has it or is gone.
func (g *gate) follow(ctx context.Context, response proto.Message, reservation *admission.Reservation, done func()) any {
	if line := g.lineOf(ctx); line != nil {
		return line.Hand(response, reservation, done)
	}
	p := &parcel{response: response, reservation: reservation, hangUp: func() {}, done: done}
	// Nothing less takes a message back from gRPC: even a status queues behind it.
	if link, ok := linkOf(ctx); ok {
		p.hangUp = link.HangUp
	}
	return p
}

func linkOf(ctx context.Context) (link ports.Link, ok bool) {
	if from, known := peer.FromContext(ctx); known {
		link, ok = from.AuthInfo.(ports.Link)
	}
	return link, ok
}

// lineOf returns nil unless the gateway waits for the call.
func (g *gate) lineOf(ctx context.Context) *relay.Line {
	if p, ok := peer.FromContext(ctx); ok && p.Addr != nil && p.Addr.Network() == ports.PipeNetwork {
		return g.lines.Find(ctx)
	}
	return nil
}

func (g *gate) budgetStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	// Renewals are counted apart, so that no flood of watches keeps them out.
	open := &g.streams
	if info.FullMethod == pb.Lease_LeaseKeepAlive_FullMethodName {
		open = &g.renewalStreams
	}
	defer open.Add(-1)
	if open.Add(1) > g.member.Budget.Streams {
		return rpctypes.ErrGRPCRequestTooManyRequests
	}
	if info.FullMethod == pb.Watch_Watch_FullMethodName || info.FullMethod == pb.KV_RangeStream_FullMethodName {
		paced := &pacedStream{ServerStream: stream, gate: g}
		paced.ctx, paced.reservation = g.member.Budget.ForStream(stream.Context())
		stream = paced
	}
	return handler(service, stream)
}

// pacedStream leaves little with gRPC when a send returns, so that a stream's
// reservation covers all but that. Its sender releases the reservation.
type pacedStream struct {
	grpc.ServerStream
	gate        *gate
	ctx         context.Context
	reservation *admission.Reservation
	// unconfirmed is the memory of the messages since the last one that was seen to be written.
	unconfirmed int
}

func (s *pacedStream) Context() context.Context { return s.ctx }

func (s *pacedStream) SendMsg(message any) error {
	response := message.(proto.Message)
	if s.unconfirmed += frameOverhead + proto.Size(response); s.unconfirmed <= admission.Small {
		return s.ServerStream.SendMsg(response)
	}
	s.unconfirmed = 0
	written := make(chan struct{})
	if err := s.ServerStream.SendMsg(s.gate.follow(s.ctx, response, s.reservation, func() { close(written) })); err != nil {
		return err
	}
	select {
	case <-written:
	case <-s.ctx.Done():
	}
	return toStatus(s.ctx.Err())
}
