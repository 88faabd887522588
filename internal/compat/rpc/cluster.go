package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/types"
)

// Membership is the part of a member that adds, removes and changes members, and moves the
// leadership.
type Membership interface {
	Add(context.Context, *pb.MemberAddRequest) (*pb.MemberAddResponse, error)
	Remove(context.Context, *pb.MemberRemoveRequest) (*pb.MemberRemoveResponse, error)
	Update(context.Context, *pb.MemberUpdateRequest) (*pb.MemberUpdateResponse, error)
	Promote(context.Context, *pb.MemberPromoteRequest) (*pb.MemberPromoteResponse, error)
	MoveLeader(context.Context, *pb.MoveLeaderRequest) (*pb.MoveLeaderResponse, error)
}

// clusterService serves etcd's Cluster service.
type clusterService struct {
	pb.UnimplementedClusterServer
	*dispatcher
	membership Membership
}

func (s *clusterService) MemberList(ctx context.Context, r *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	return serveUnary(ctx, s.dispatcher, r, nil, s.cluster.Members)
}

func (s *clusterService) MemberAdd(ctx context.Context, r *pb.MemberAddRequest) (*pb.MemberAddResponse, error) {
	return serveWrite(ctx, s.dispatcher, r, normalizePeerURLs(&r.PeerURLs), s.membership.Add)
}

func (s *clusterService) MemberRemove(ctx context.Context, r *pb.MemberRemoveRequest) (*pb.MemberRemoveResponse, error) {
	return serveWrite(ctx, s.dispatcher, r, nil, s.membership.Remove)
}

func (s *clusterService) MemberUpdate(ctx context.Context, r *pb.MemberUpdateRequest) (*pb.MemberUpdateResponse, error) {
	return serveWrite(ctx, s.dispatcher, r, normalizePeerURLs(&r.PeerURLs), s.membership.Update)
}

func (s *clusterService) MemberPromote(ctx context.Context, r *pb.MemberPromoteRequest) (*pb.MemberPromoteResponse, error) {
	return serveWrite(ctx, s.dispatcher, r, nil, s.membership.Promote)
}

// normalizePeerURLs trims and sorts a request's URLs in place, as etcd does. It returns etcd's
// error if one is invalid.
func normalizePeerURLs(texts *[]string) error {
	urls, err := types.NewURLs(*texts)
	if err != nil {
		return rpctypes.ErrGRPCMemberBadURLs
	}
	*texts = urls.StringSlice()
	return nil
}
