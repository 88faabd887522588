package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Member is what the services need of a member. Its parts are given only
// requests that passed package check, and fill in whole response headers.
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
	Budget     *admission.Budget
}

// Cluster is the part of a member that knows the others.
type Cluster interface {
	Members(context.Context, *pb.MemberListRequest) (*pb.MemberListResponse, error)
	Alarm(context.Context, *pb.AlarmRequest) (*pb.AlarmResponse, error)
	Status(context.Context) (*pb.StatusResponse, error)
	IsLearner() bool
	// Serving returns a context that ends once the member has paused for lack of space.
	Serving() context.Context
	// Leader returns zero if none is known. changed closes when the answer is out of date.
	Leader() (id raftimpl.NodeID, changed <-chan struct{})
}
