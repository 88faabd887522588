package rpc

import (
	"cmp"
	"context"
	"regexp"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/internal/compat"
	"github.com/hmetcd/hmetcd/internal/compat/check"
	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
)

// Hashes is the part of a member that computes a hash of its keys.
type Hashes interface {
	HashKV(context.Context, *pb.HashKVRequest) (*pb.HashKVResponse, error)
}

// Space is the part of a member that reclaims disk space.
type Space interface {
	Defragment(context.Context) error
}

// Backups is the part of a member that backs the cluster up. Save calls build with the cluster's
// contents at one revision, and then send.
type Backups interface {
	Save(ctx context.Context, build func(context.Context, backup.Source, *backup.Scratch) error, send func(context.Context) error) error
}

// maintenanceService serves etcd's Maintenance service.
type maintenanceService struct {
	pb.UnimplementedMaintenanceServer
	*dispatcher
	membership Membership
	hashes     Hashes
	space      Space
	backups    Backups
}

func (s *maintenanceService) Alarm(ctx context.Context, r *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	if r.Action == pb.AlarmRequest_GET {
		return serveUnary(ctx, s.dispatcher, r, nil, s.cluster.Alarm)
	}
	return serveWrite(ctx, s.dispatcher, r, check.Alarm(r), s.cluster.Alarm)
}

func (s *maintenanceService) Status(ctx context.Context, r *pb.StatusRequest) (*pb.StatusResponse, error) {
	return serveUnary(ctx, s.dispatcher, r, nil, s.status)
}

// status adds to the member's status the fields that describe it as an etcd.
func (s *maintenanceService) status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	response, err := s.cluster.Status(ctx)
	if err != nil {
		return nil, err
	}
	response.Version = compat.EtcdVersion
	response.StorageVersion = compat.StorageVersion
	response.DowngradeInfo = &pb.DowngradeInfo{}
	// etcd's file is never empty, and etcdctl divides by its size.
	response.DbSize = max(response.DbSize, 1)
	response.DbSizeInUse = max(response.DbSizeInUse, 1)
	return response, nil
}

func (s *maintenanceService) Defragment(ctx context.Context, r *pb.DefragmentRequest) (*pb.DefragmentResponse, error) {
	return serveUnary(ctx, s.dispatcher, r, nil, func(ctx context.Context, _ *pb.DefragmentRequest) (*pb.DefragmentResponse, error) {
		return &pb.DefragmentResponse{}, s.space.Defragment(ctx)
	})
}

func (s *maintenanceService) HashKV(ctx context.Context, r *pb.HashKVRequest) (*pb.HashKVResponse, error) {
	return serveUnary(ctx, s.dispatcher, r, nil, s.hashes.HashKV)
}

// Hash answers with the hash of the keys, since there is no bbolt file to hash.
func (s *maintenanceService) Hash(ctx context.Context, _ *pb.HashRequest) (*pb.HashResponse, error) {
	latest, err := s.HashKV(ctx, &pb.HashKVRequest{})
	if err != nil {
		return nil, err
	}
	return &pb.HashResponse{Header: latest.Header, Hash: latest.Hash}, nil
}

func (s *maintenanceService) MoveLeader(ctx context.Context, r *pb.MoveLeaderRequest) (*pb.MoveLeaderResponse, error) {
	return serveUnary(ctx, s.dispatcher, r, nil, s.membership.MoveLeader)
}

var (
	errNoDowngrade = status.Error(codes.FailedPrecondition,
		"hmetcd: no version of etcd can open these data directories; to go back, use etcdctl snapshot save and etcdutl snapshot restore")
	downgradeTarget = regexp.MustCompile(`^(\d+\.\d+)(\.\d+([-+].+)?)?$`)
)

// Downgrade always refuses. A request that etcd would refuse too gets etcd's error, and any other
// is told how to go back to etcd.
func (s *maintenanceService) Downgrade(ctx context.Context, r *pb.DowngradeRequest) (*pb.DowngradeResponse, error) {
	refusal := errNoDowngrade
	switch target := downgradeTarget.FindStringSubmatch(r.Version); {
	case r.Action == pb.DowngradeRequest_CANCEL:
		refusal = rpctypes.ErrGRPCNoInflightDowngrade
	case target == nil:
		refusal = rpctypes.ErrGRPCWrongDowngradeVersionFormat
	case target[1] != "3.6":
		refusal = rpctypes.ErrGRPCInvalidDowngradeTargetVersion
	}
	return nil, cmp.Or(checkMetadata(ctx, s.cluster), refusal)
}
