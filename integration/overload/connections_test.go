//go:build overload && linux

package overload

import (
	"context"
	"fmt"
	"net"
	"os"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func TestConnections(t *testing.T) {
	r := start(t, 3)

	r.flood("thousands", func(ctx context.Context, t *testing.T) {
		clients := r.dial(t, 8000)
		leases := make([]int64, len(clients))
		spread(t, 64, len(clients), func(i int) error {
			lease, err := clients[i].LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: 600})
			if err != nil {
				return err
			}
			leases[i] = lease.ID
			renewals, err := clients[i].LeaseKeepAlive(ctx)
			if err == nil {
				err = renewals.Send(&pb.LeaseKeepAliveRequest{ID: lease.ID})
			}
			if err == nil {
				_, err = watch(ctx, clients[i], fmt.Sprintf("own/%d/", i), 0, false)
			}
			return err
		})
		crowd(t, len(clients), func(i int) error {
			own := fmt.Appendf(nil, "own/%d/key", i)
			if _, err := clients[i].Put(ctx, &pb.PutRequest{Key: own, Value: noise(4000), Lease: leases[i]}); err != nil {
				return err
			}
			got, err := clients[i].Range(ctx, &pb.RangeRequest{Key: own})
			return wantCount("keys", got.GetCount(), 1, err)
		})
	})

	r.flood("large puts", func(ctx context.Context, t *testing.T) {
		clients := r.dial(t, 2000)
		value, err := proto.Marshal(&pb.PutRequest{Value: noise(1 << 20)})
		harness.Check(t, "encoding the value", err)
		withValue := grpc.ForceCodecV2(sharedEnding{encoding.GetCodecV2("proto"), value})
		spread(t, 64, len(clients), func(i int) error {
			_, err := clients[i].Range(ctx, &pb.RangeRequest{Key: []byte("connect")})
			return err
		})
		someServed(t, crowd(t, len(clients), func(i int) error {
			_, err := clients[i].Put(ctx, &pb.PutRequest{Key: key("large/", i)}, withValue)
			return err
		}, tooMany))
	})
}

// sharedEnding adds encoded fields to each request without copying them. Thousands of copies
// would stall this process in the middle of its requests, and the member drops such clients.
type sharedEnding struct {
	encoding.CodecV2
	fields mem.SliceBuffer
}

func (c sharedEnding) Marshal(request any) (mem.BufferSlice, error) {
	data, err := c.CodecV2.Marshal(request)
	return append(data, c.fields), err
}

func TestDescriptors(t *testing.T) {
	const limit = 1024
	r := start(t, 3)
	pid := r.target.PID()
	harness.Check(t, "lowering the limit on open files", unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}, nil))

	r.flood("exhausted", func(ctx context.Context, t *testing.T) {
		// The crowd comes back between the writes, for any descriptor that the engine has freed.
		for round := range 10 {
			spread(t, 8, limit, func(int) error {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.target.ClientAddress)
				if err == nil {
					t.Cleanup(func() { _ = conn.Close() })
				}
				return err
			})
			r.fill(t, fmt.Sprintf("round%d/", round), 10_000, valueBytes, 0)
		}
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		harness.Check(t, "listing the descriptors", err)
		if t.Logf("%d of %d descriptors are open", len(open), limit); len(open) < limit/3 || len(open) > limit*3/4 {
			t.Error("want clients to have their half, and no more")
		}
		status, err := r.target.Status(ctx, &pb.StatusRequest{})
		if harness.Check(t, "asking for the status", err); len(status.Errors) > 0 {
			t.Errorf("the member reports %v", status.Errors)
		}
	})

	r.flood("afterwards", func(ctx context.Context, t *testing.T) {
		clients := r.dial(t, 300)
		crowd(t, len(clients), func(i int) error {
			_, err := clients[i].Range(ctx, &pb.RangeRequest{Key: []byte("back")})
			return err
		})
	})
}
