package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/hmetcd/hmetcd/internal/compat/relay"
)

// Services lists what is registered.
func (s *Server) Services() map[string]grpc.ServiceInfo { return s.grpc.GetServiceInfo() }

// Lines is how the gateway gets large responses.
func (s *Server) Lines() *relay.Lines { return &s.gate.lines }

// Local returns handlers for another handler to call, with a context made from its own.
func (s *Server) Local() (pb.KVServer, pb.LeaseServer, pb.WatchServer) {
	return localKV{&kvService{gate: s.gate}}, localLease{&leaseService{gate: s.gate}}, &watchService{gate: s.gate, local: true}
}

type localKV struct{ pb.KVServer }

func (l localKV) Txn(ctx context.Context, r *pb.TxnRequest) (*pb.TxnResponse, error) {
	return l.KVServer.Txn(withoutRetryID(ctx), r)
}

type localLease struct{ pb.LeaseServer }

func (l localLease) LeaseGrant(ctx context.Context, r *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	return l.LeaseServer.LeaseGrant(withoutRetryID(ctx), r)
}

// withoutRetryID is for a call that makes several writes, since an ID can name only one.
func withoutRetryID(ctx context.Context) context.Context {
	md, _ := metadata.FromIncomingContext(ctx)
	md.Delete(clientIDKey)
	md.Delete(requestIDKey)
	return metadata.NewIncomingContext(ctx, md)
}
