// Package coordination serves etcd's Lock and Election services. It keeps no state and knows
// nothing of the member. Both services are recipes over the KV, Lease and Watch handlers, which run
// under the caller's context and so with the caller's rights.
//
// The recipe is etcd's. Each contender puts a key with its lease under the name of the lock or
// election. The key with the lowest create revision holds the lock, or leads. Each other contender
// waits for the deletion of the key just before its own.
package coordination

import (
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/internal/compat/coordination/electionpb"
	"github.com/hmetcd/hmetcd/internal/compat/coordination/lockpb"
)

// defaultTTL is the TTL, in seconds, of the lease that is granted for a call that names none.
const defaultTTL = 60

// API is the handlers that the recipes call.
type API struct {
	KV    pb.KVServer
	Lease pb.LeaseServer
	Watch pb.WatchServer
}

// Register adds both services to a server.
func Register(s grpc.ServiceRegistrar, api API) {
	lockpb.RegisterLockServer(s, &lockService{api: api})
	electionpb.RegisterElectionServer(s, &electionService{api: api})
}

// asEtcd strips the gRPC code from one of etcd's errors, as etcd does in these services. It keeps
// the codes that make a client try another member, or log in again.
func asEtcd(err error) error {
	if status.Code(err) == codes.Unavailable || errors.Is(err, rpctypes.ErrGRPCInvalidAuthToken) || errors.Is(err, rpctypes.ErrGRPCUserEmpty) {
		return err
	}
	return rpctypes.Error(err)
}

func (api API) leaseOrNew(ctx context.Context, lease int64) (int64, error) {
	if lease != 0 {
		return lease, nil
	}
	granted, err := api.Lease.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: defaultTTL})
	return granted.GetID(), err
}

// queue is the range of keys under a lock's or an election's name. They are queued in the order of
// their create revisions.
type queue struct{ start, end []byte }

func queueOf(name []byte) queue {
	return queue{slices.Concat(name, []byte{'/'}), slices.Concat(name, []byte{'/' + 1})}
}

// first returns the request for the key at the head of the queue.
func (q queue) first() *pb.RangeRequest {
	return &pb.RangeRequest{Key: q.start, RangeEnd: q.end, Limit: 1, SortTarget: pb.RangeRequest_CREATE, SortOrder: pb.RangeRequest_ASCEND}
}

// lastBefore returns the request for the newest key that was created before a revision.
func (q queue) lastBefore(revision int64) *pb.RangeRequest {
	r := q.first()
	r.SortOrder = pb.RangeRequest_DESCEND
	r.MaxCreateRevision = revision - 1
	r.KeysOnly = true
	return r
}

func get(r *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}}
}

func put(key, value []byte, lease int64) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key, Value: value, Lease: lease}}}
}
