package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/metadata"
)

// localKV and localLease are the handlers that Server.Local returns. They drop the client's retry
// ID from the writes of which one call can make several.
type localKV struct{ pb.KVServer }

func (l localKV) Txn(ctx context.Context, r *pb.TxnRequest) (*pb.TxnResponse, error) {
	return l.KVServer.Txn(withoutRetryID(ctx), r)
}

type localLease struct{ pb.LeaseServer }

func (l localLease) LeaseGrant(ctx context.Context, r *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	return l.LeaseServer.LeaseGrant(withoutRetryID(ctx), r)
}

// withoutRetryID removes the retry ID from a call's metadata. An ID names one write, so a second
// write under it would be refused as a different request.
func withoutRetryID(ctx context.Context) context.Context {
	md, _ := metadata.FromIncomingContext(ctx)
	md.Delete(clientIDKey)
	md.Delete(requestIDKey)
	return metadata.NewIncomingContext(ctx, md)
}
