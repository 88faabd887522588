package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Member is what this package needs of a member. Each interface is declared beside the gRPC service
// that calls it. The member may assume that a request has passed package check, and must fill in
// the whole header of its response.
type Member struct {
	ID         uint64
	KV         KV
	Leases     Leases
	Cluster    Cluster
	Membership Membership
	Hashes     Hashes
	Watches    Watches
	Backups    Backups
	Space      Space
	Auth       Auth
	// Budget limits the memory that large requests and responses take.
	Budget *admission.Budget
}

// Cluster is the part of a member that knows the cluster's members, leader and alarms. Every call
// consults it on the way in.
type Cluster interface {
	Members(context.Context, *pb.MemberListRequest) (*pb.MemberListResponse, error)
	Alarm(context.Context, *pb.AlarmRequest) (*pb.AlarmResponse, error)
	Status(context.Context) (*pb.StatusResponse, error)
	IsLearner() bool
	// Serving returns a context that ends once the member has paused for lack of disk space or open
	// files.
	Serving() context.Context
	// Leader returns the leader's ID, or zero if none is known. changed is closed when that answer
	// is out of date.
	Leader() (id raftimpl.NodeID, changed <-chan struct{})
}
