package rpc

import (
	"context"

	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

// healthService is gRPC's own health service, run through the dispatcher. A probe can thus require
// a leader, and a Watch does not hold up a shutdown.
type healthService struct {
	*health.Server
	*dispatcher
}

func (s *healthService) Check(ctx context.Context, r *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	return serveUnary(ctx, s.dispatcher, r, nil, s.Server.Check)
}

func (s *healthService) List(ctx context.Context, r *healthpb.HealthListRequest) (*healthpb.HealthListResponse, error) {
	return serveUnary(ctx, s.dispatcher, r, nil, s.Server.List)
}

func (s *healthService) Watch(r *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	return s.endlessStream(stream.Context(), func(ctx context.Context) error {
		return s.Server.Watch(r, healthStream{stream, ctx})
	})
}

// healthStream is a stream under the dispatcher's context.
type healthStream struct {
	healthpb.Health_WatchServer
	ctx context.Context
}

func (s healthStream) Context() context.Context { return s.ctx }
