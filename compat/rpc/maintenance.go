package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/compat"
	"github.com/hmetcd/hmetcd/compat/check"
)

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

func (s *maintenanceService) Defragment(ctx context.Context, r *pb.DefragmentRequest) (*pb.DefragmentResponse, error) {
	return read(ctx, s.gate, r, nil, func(ctx context.Context, _ *pb.DefragmentRequest) (*pb.DefragmentResponse, error) {
		return &pb.DefragmentResponse{}, s.member.Space.Defragment(ctx)
	})
}
