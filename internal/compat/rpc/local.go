package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/metadata"
)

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
