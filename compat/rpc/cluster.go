package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

type clusterService struct {
	pb.UnimplementedClusterServer
	*gate
}

func (s *clusterService) MemberList(ctx context.Context, r *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	return read(ctx, s.gate, r, nil, s.member.Cluster.Members)
}
