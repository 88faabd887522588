package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/etcdserver"
	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/watch"
	"github.com/hmetcd/hmetcd/internal/multiregion"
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
	Regions    Regions
	Backups    Backups
	Space      Space
	Auth       Auth
	Budget     *admission.Budget
}

// MemberOf returns the parts of a running member.
func MemberOf(m *etcdserver.Member) Member {
	return Member{
		ID: uint64(m.Cluster().Self()), KV: m.KV(), Leases: m.Leases(), Cluster: m.Cluster(), Membership: m.Membership(), Hashes: m.Hashes(),
		Watches: m.Watches(), Regions: m.Regions(), Backups: m.Backups(), Space: m.Space(), Auth: m.Auth(),
		Budget: admission.New(admission.ProcessLimits()),
	}
}

// Backups is the part of a member that takes cuts of the cluster.
type Backups interface {
	Save(ctx context.Context, build func(context.Context, backup.Source, *backup.Scratch) error, send func(context.Context) error) error
}

// Space is the part of a member that looks after its disk.
type Space interface {
	Defragment(context.Context) error
}

// KV is the part of a member that holds keys.
type KV interface {
	Range(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error)
	RangeStream(ctx context.Context, r *pb.RangeRequest, send func(*pb.RangeResponse) error) error
	Put(context.Context, *pb.PutRequest) (*pb.PutResponse, error)
	DeleteRange(context.Context, *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error)
	Txn(context.Context, *pb.TxnRequest) (*pb.TxnResponse, error)
	Compact(context.Context, *pb.CompactionRequest) (*pb.CompactionResponse, error)
}

// Leases is the part of a member that holds leases.
type Leases interface {
	Grant(context.Context, *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error)
	Revoke(context.Context, *pb.LeaseRevokeRequest) (*pb.LeaseRevokeResponse, error)
	Renew(context.Context, *pb.LeaseKeepAliveRequest) (*pb.LeaseKeepAliveResponse, error)
	TimeToLive(context.Context, *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error)
	List(context.Context, *pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error)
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

// Watches is the part of a member that serves watch streams.
type Watches interface {
	Serve(context.Context, watch.Conn, watch.Options) error
}

// Regions is the part of a member that reaches the placement driver. What is
// impossible fails with a multiregion.Refusal.
type Regions interface {
	List(context.Context) ([]multiregion.RegionInfo, error)
	Split(ctx context.Context, key []byte) error
	Merge(ctx context.Context, source, target multiregion.RegionID) error
	Move(ctx context.Context, region multiregion.RegionID, from, to raftimpl.NodeID) error
	Nodes(context.Context) ([]multiregion.NodeInfo, error)
	AddStore(ctx context.Context, name string, peerURLs []string) (raftimpl.NodeID, error)
	RemoveStore(context.Context, raftimpl.NodeID) error
	Cluster() uint64
	Lineage() uint64
}
