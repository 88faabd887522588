package rpc

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/watch"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// fake is a member that passes every request to handle, and answers with an
// empty response unless that fails.
type fake struct {
	mu      sync.Mutex
	handle  func(context.Context, proto.Message) error
	calls   int
	learner atomic.Bool
	// Auth is nil. The fake has only Permit, which acts as if auth were off.
	Auth
	leader  raftimpl.NodeID
	changed chan struct{}
}

func (f *fake) call(ctx context.Context, r proto.Message) error {
	f.mu.Lock()
	f.calls++
	handle := f.handle
	f.mu.Unlock()
	return handle(ctx, r)
}

func (f *fake) onCall(handle func(context.Context, proto.Message) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.handle = handle
}

// settledCalls counts the calls made once nothing else can happen.
func (f *fake) settledCalls() int {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.calls
}

func (f *fake) setLeader(id raftimpl.NodeID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.changed)
	f.leader, f.changed = id, make(chan struct{})
}

func (f *fake) Leader() (raftimpl.NodeID, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.leader, f.changed
}

func (f *fake) IsLearner() bool { return f.learner.Load() }

func (f *fake) Serving() context.Context { return context.Background() }

func (f *fake) Permit(context.Context, need) error { return nil }

func (f *fake) Save(ctx context.Context, _ func(context.Context, backup.Source, *backup.Scratch) error, _ func(context.Context) error) error {
	return f.call(ctx, &pb.SnapshotRequest{})
}

func (f *fake) Range(ctx context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	return &pb.RangeResponse{}, f.call(ctx, r)
}

func (f *fake) RangeStream(ctx context.Context, r *pb.RangeRequest, send func(*pb.RangeResponse) error) error {
	if err := f.call(ctx, r); err != nil {
		return err
	}
	return send(&pb.RangeResponse{Count: 7})
}

func (f *fake) Put(ctx context.Context, r *pb.PutRequest) (*pb.PutResponse, error) {
	return &pb.PutResponse{}, f.call(ctx, r)
}

func (f *fake) DeleteRange(ctx context.Context, r *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	return &pb.DeleteRangeResponse{}, f.call(ctx, r)
}

func (f *fake) Txn(ctx context.Context, r *pb.TxnRequest) (*pb.TxnResponse, error) {
	return &pb.TxnResponse{}, f.call(ctx, r)
}

func (f *fake) Compact(ctx context.Context, r *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	return &pb.CompactionResponse{}, f.call(ctx, r)
}

func (f *fake) Grant(ctx context.Context, r *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	return &pb.LeaseGrantResponse{}, f.call(ctx, r)
}

func (f *fake) Revoke(ctx context.Context, r *pb.LeaseRevokeRequest) (*pb.LeaseRevokeResponse, error) {
	return &pb.LeaseRevokeResponse{}, f.call(ctx, r)
}

func (f *fake) Renew(ctx context.Context, r *pb.LeaseKeepAliveRequest) (*pb.LeaseKeepAliveResponse, error) {
	return &pb.LeaseKeepAliveResponse{ID: r.ID}, f.call(ctx, r)
}

func (f *fake) TimeToLive(ctx context.Context, r *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error) {
	return &pb.LeaseTimeToLiveResponse{}, f.call(ctx, r)
}

func (f *fake) List(ctx context.Context, r *pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error) {
	return &pb.LeaseLeasesResponse{}, f.call(ctx, r)
}

func (f *fake) Members(ctx context.Context, r *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	return &pb.MemberListResponse{}, f.call(ctx, r)
}

func (f *fake) Alarm(ctx context.Context, r *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	return &pb.AlarmResponse{}, f.call(ctx, r)
}

func (f *fake) Status(ctx context.Context) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{}, f.call(ctx, &pb.StatusRequest{})
}

func (f *fake) Serve(ctx context.Context, _ watch.Conn, _ watch.Options) error {
	<-ctx.Done()
	return context.Cause(ctx)
}

// rig is a server on a fake member, and a connection to it.
type rig struct {
	*fake
	server   *Server
	listener *bufconn.Listener
	conn     *grpc.ClientConn
}

// withRig runs test on a fake clock, and fails if any goroutine outlives the server.
func withRig(t *testing.T, settings map[string]string, test func(*testing.T, rig), options ...grpc.DialOption) {
	synctest.Test(t, func(t *testing.T) {
		c, err := config.Parse(settings)
		wantStatus(t, err, nil)
		f := &fake{leader: 1, changed: make(chan struct{}), handle: func(context.Context, proto.Message) error { return nil }}
		r := rig{fake: f, server: NewServer(Member{ID: 1, KV: f, Leases: f, Cluster: f, Watches: f, Auth: f, Backups: f, Budget: admission.New(admission.ProcessLimits())}, c), listener: bufconn.Listen(1 << 20)}
		go func() { _ = r.server.Serve(r.listener) }()
		defer r.server.Shutdown(t.Context())
		r.conn, err = grpc.NewClient("passthrough:///memory", append(options,
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return r.listener.DialContext(ctx) }))...)
		wantStatus(t, err, nil)
		defer func() { wantStatus(t, r.conn.Close(), nil) }()
		test(t, r)
	})
}

func wantStatus(t *testing.T, got, want error) {
	t.Helper()
	if !proto.Equal(status.Convert(got).Proto(), status.Convert(want).Proto()) {
		t.Fatalf("got %v, want %v", got, want)
	}
}
