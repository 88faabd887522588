package coordination

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/compat/coordination/lockpb"
)

// Clients know this error by etcd's text.
var errSessionExpired = errors.New("mutex: session is expired")

type lockService struct {
	lockpb.UnimplementedLockServer
	api API
}

func (s *lockService) Lock(ctx context.Context, r *lockpb.LockRequest) (*lockpb.LockResponse, error) {
	lease, err := s.api.leaseOrNew(ctx, r.Lease)
	if err != nil {
		return nil, asEtcd(err)
	}
	q := queueOf(r.Name)
	j, err := s.api.join(ctx, q, lease, nil)
	if err != nil {
		return nil, asEtcd(err)
	}
	if j.first {
		return &lockpb.LockResponse{Header: j.header, Key: j.key}, nil
	}
	header, held, err := s.api.await(ctx, q, j.place)
	if err != nil {
		return nil, asEtcd(err)
	}
	if !held {
		return nil, errSessionExpired
	}
	return &lockpb.LockResponse{Header: header, Key: j.key}, nil
}

func (s *lockService) Unlock(ctx context.Context, r *lockpb.UnlockRequest) (*lockpb.UnlockResponse, error) {
	resp, err := s.api.KV.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: r.Key})
	if err != nil {
		return nil, asEtcd(err)
	}
	return &lockpb.UnlockResponse{Header: resp.Header}, nil
}
