package robustness

import (
	"context"
	"net"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// compactionGate is a gRPC proxy for the three calls of etcd's compaction loops. It holds back a
// compaction that would discard a revision before the observer has seen it. It forwards to the
// observer's foremost member, so compactions go on while another member is away.
type compactionGate struct {
	pb.UnimplementedKVServer
	pb.UnimplementedMaintenanceServer

	observer *observer
}

// startCompactionGate returns the gate's address.
func startCompactionGate(t *testing.T, o *observer) string {
	listener, err := net.Listen("tcp", harness.ReserveAddress(t))
	harness.Check(t, "listening for compactions", err)
	server, gate := grpc.NewServer(), &compactionGate{observer: o}
	pb.RegisterKVServer(server, gate)
	pb.RegisterMaintenanceServer(server, gate)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

// Compact may pass on a revision that is one beyond the observer, since a compaction keeps the events of its own revision.
func (g *compactionGate) Compact(ctx context.Context, request *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	for {
		if revision, member := g.observer.front(); request.Revision <= revision+1 {
			return member.Compact(ctx, request, grpc.WaitForReady(true))
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// Txn carries the write with which Kubernetes claims a compaction.
func (g *compactionGate) Txn(ctx context.Context, request *pb.TxnRequest) (*pb.TxnResponse, error) {
	_, member := g.observer.front()
	return member.Txn(ctx, request, grpc.WaitForReady(true))
}

// Status gives the revision near which etcd's loop picks its next compaction. The gate answers
// itself, because that loop panics if a member that lags reports a revision below the last compaction.
func (g *compactionGate) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Header: &pb.ResponseHeader{Revision: g.observer.revision()}}, nil
}
