package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/hmetcd/hmetcd/compat"
	"github.com/hmetcd/hmetcd/compat/check"
)

type clusterService struct {
	pb.UnimplementedClusterServer
	*gate
}

func (s *clusterService) MemberList(ctx context.Context, r *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	return read(ctx, s.gate, r, nil, s.member.Cluster.Members)
}

type maintenanceService struct {
	pb.UnimplementedMaintenanceServer
	*gate
}

func (s *maintenanceService) Alarm(ctx context.Context, r *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	if r.Action == pb.AlarmRequest_GET {
		return read(ctx, s.gate, r, nil, s.member.Cluster.Alarm)
	}
	return write(ctx, s.gate, r, check.Alarm(r), s.member.Cluster.Alarm)
}

func (s *maintenanceService) Status(ctx context.Context, r *pb.StatusRequest) (*pb.StatusResponse, error) {
	return read(ctx, s.gate, r, nil, s.status)
}

func (s *maintenanceService) status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	response, err := s.member.Cluster.Status(ctx)
	if err != nil {
		return nil, err
	}
	response.Version = compat.EtcdVersion
	response.StorageVersion = compat.StorageVersion
	response.DowngradeInfo = &pb.DowngradeInfo{}
	// etcd's file is never empty, and etcdctl divides by its size.
	response.DbSize, response.DbSizeInUse = max(response.DbSize, 1), max(response.DbSizeInUse, 1)
	return response, nil
}

// healthService puts gRPC's own behind the gate, so that a probe can require a
// leader and a watcher does not hold up a shutdown.
type healthService struct {
	*health.Server
	*gate
}

func (s *healthService) Check(ctx context.Context, r *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	return read(ctx, s.gate, r, nil, s.Server.Check)
}

func (s *healthService) List(ctx context.Context, r *healthpb.HealthListRequest) (*healthpb.HealthListResponse, error) {
	return read(ctx, s.gate, r, nil, s.Server.List)
}

func (s *healthService) Watch(r *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	return s.endlessStream(stream.Context(), func(ctx context.Context) error {
		return s.Server.Watch(r, healthStream{stream, ctx})
	})
}

type healthStream struct {
	healthpb.Health_WatchServer
	ctx context.Context
}

func (s healthStream) Context() context.Context { return s.ctx }
