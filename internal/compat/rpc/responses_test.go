package rpc

import (
	"bytes"
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/compat/ports"
)

// bulkyBytes is more than a whole memory pool in these tests.
const bulkyBytes = 2 << 20

// bulky answers each range with one large value.
type bulky struct{ *fake }

func (bulky) Range(ctx context.Context, _ *pb.RangeRequest) (*pb.RangeResponse, error) {
	response, reservation := &pb.RangeResponse{}, admission.From(ctx)
	response.ProtoReflect().SetUnknown(append([]byte{15<<3 | 2, 0x80, 0x80, 0x80, 1}, make([]byte, bulkyBytes)...))
	return response, reservation.Run(ctx, func() error { return reservation.Use(0, bulkyBytes) })
}

// throttled reads a frame at a time, with a pause before each.
type throttled struct {
	net.Conn
	pause time.Duration
}

func (c throttled) Read(p []byte) (int, error) {
	time.Sleep(c.pause)
	return c.Conn.Read(p[:min(len(p), 16<<10)])
}

func withSmallBudget(t *testing.T, test func(t *testing.T, dial func(pause time.Duration) *grpc.ClientConn)) {
	synctest.Test(t, func(t *testing.T) {
		c, err := config.Parse(map[string]string{"max-txn-ops": "20000"})
		wantStatus(t, err, nil)
		f, listener := &fake{leader: 1}, bufconn.Listen(16<<10)
		small := admission.New(admission.Limits{Ordinary: 1 << 20, Requests: 1 << 20, Response: 4 << 20, Slots: 1, Streams: 2})
		server := NewServer(Member{KV: bulky{f}, Leases: f, Cluster: f, Watches: f, Auth: f, Budget: small}, c, ports.Credentials(ports.ArrivalLimits{}))
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(func() {
			server.Shutdown(t.Context())
			time.Sleep(time.Minute) // for the throttled readers to notice
		})
		test(t, func(pause time.Duration) *grpc.ClientConn {
			conn, err := grpc.NewClient("passthrough:///memory", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10),
				grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
					conn, err := listener.DialContext(ctx)
					return throttled{conn, pause}, err
				}))
			wantStatus(t, err, nil)
			t.Cleanup(func() { _ = conn.Close() })
			return conn
		})
	})
}

func TestAResponseCountsUntilItsClientHasIt(t *testing.T) {
	request := &pb.RangeRequest{Key: []byte("k")}
	ask := func(ctx context.Context, t *testing.T, conn *grpc.ClientConn) grpc.ClientStream {
		stream, err := conn.NewStream(ctx, &grpc.StreamDesc{}, pb.KV_Range_FullMethodName)
		wantStatus(t, err, nil)
		wantStatus(t, stream.SendMsg(request), nil)
		time.Sleep(time.Second)
		return stream
	}
	wantWait := func(t *testing.T, conn *grpc.ClientConn, least, most time.Duration) {
		t.Helper()
		began := time.Now()
		_, err := pb.NewKVClient(conn).Range(t.Context(), request)
		if waited := time.Since(began); err != nil || waited < least || waited > most {
			t.Errorf("the next range took %v, with the error %v", waited, err)
		}
	}
	withSmallBudget(t, func(t *testing.T, dial func(time.Duration) *grpc.ClientConn) {
		ctx, cancel := context.WithCancel(t.Context())
		ask(ctx, t, dial(0))
		cancel()
		wantWait(t, dial(0), 0, 0)

		slow, read := ask(t.Context(), t, dial(80*time.Millisecond)), make(chan error)
		go func() { read <- slow.RecvMsg(&pb.RangeResponse{}) }()
		wantWait(t, dial(0), 8*time.Second, 20*time.Second)
		wantStatus(t, <-read, nil)

		unread := ask(t.Context(), t, dial(0))
		wantWait(t, dial(0), 5*time.Second, 6*time.Second)
		if err := unread.RecvMsg(&pb.RangeResponse{}); status.Code(err) != codes.Unavailable {
			t.Errorf("the client that did not read got %v", err)
		}
	})
}

func TestWatchesCannotKeepRenewalsOut(t *testing.T) {
	withSmallBudget(t, func(t *testing.T, dial func(time.Duration) *grpc.ClientConn) {
		conn := dial(0)
		var last pb.Watch_WatchClient
		for range 3 {
			var err error
			last, err = pb.NewWatchClient(conn).Watch(t.Context())
			wantStatus(t, err, nil)
			synctest.Wait()
		}
		_, err := last.Recv()
		wantStatus(t, err, rpctypes.ErrGRPCRequestTooManyRequests)
		renewals, err := pb.NewLeaseClient(conn).LeaseKeepAlive(t.Context())
		wantStatus(t, err, nil)
		wantStatus(t, renewals.CloseSend(), nil)
		if _, err := renewals.Recv(); status.Code(err) == codes.ResourceExhausted {
			t.Errorf("the renewals got %v", err)
		}
	})
}

func TestATxnIsWeighedBeforeItIsDecoded(t *testing.T) {
	withSmallBudget(t, func(t *testing.T, dial func(time.Duration) *grpc.ClientConn) {
		kv := pb.NewKVClient(dial(0))
		// The first requests are each larger than the pool, so none may stay reserved in it.
		for _, c := range []struct {
			compares int
			want     error
		}{{10_000, rpctypes.ErrGRPCEmptyKey}, {10_000, rpctypes.ErrGRPCEmptyKey}, {20_000, rpctypes.ErrGRPCRequestTooLarge}, {20_001, rpctypes.ErrGRPCTooManyOps}} {
			txn := &pb.TxnRequest{}
			txn.ProtoReflect().SetUnknown(bytes.Repeat([]byte{1<<3 | 2, 0}, c.compares))
			_, err := kv.Txn(t.Context(), txn)
			wantStatus(t, err, c.want)
		}
	})
}
