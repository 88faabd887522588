package harness

import (
	"math"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
)

// Stubs are the raw gRPC clients of one connection. Unlike clientv3 they check, retry and
// translate nothing, so a test sees exactly what the server said.
type Stubs struct {
	pb.KVClient
	pb.WatchClient
	pb.LeaseClient
	pb.ClusterClient
	pb.MaintenanceClient

	Conn *grpc.ClientConn
}

// Dial opens a connection that lasts until the test ends and reconnects promptly after a restart.
func Dial(t T, address string, options ...grpc.DialOption) Stubs {
	t.Helper()
	conn, err := grpc.NewClient(address, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: pollInterval, Multiplier: 1.5, MaxDelay: 200 * time.Millisecond},
			MinConnectTimeout: Timeout,
		}),
	}, options...)...)
	Check(t, "connecting to "+address, err)
	t.Cleanup(func() { _ = conn.Close() })
	return Stubs{
		KVClient:          pb.NewKVClient(conn),
		WatchClient:       pb.NewWatchClient(conn),
		LeaseClient:       pb.NewLeaseClient(conn),
		ClusterClient:     pb.NewClusterClient(conn),
		MaintenanceClient: pb.NewMaintenanceClient(conn),
		Conn:              conn,
	}
}

// Client returns a new clientv3 client of this member alone.
func (m *Member) Client() *clientv3.Client {
	m.t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{m.ClientAddress}, TLS: m.tls, Logger: zap.NewNop()})
	Check(m.t, "making a client of "+m.Name, err)
	m.t.Cleanup(func() { _ = client.Close() })
	return client
}
