//go:build overload && linux

package overload

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func create(r *pb.WatchCreateRequest) *pb.WatchRequest {
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: r}}
}

// watch returns a stream with one watcher of a prefix, which has been created.
func watch(ctx context.Context, client pb.WatchClient, prefix string, from int64, previous bool) (pb.Watch_WatchClient, error) {
	stream, err := client.Watch(ctx)
	if err != nil {
		return nil, err
	}
	// An error of Send's is Recv's too.
	_ = stream.Send(create(&pb.WatchCreateRequest{Key: []byte(prefix), RangeEnd: end(prefix), StartRevision: from, PrevKv: previous}))
	created, err := stream.Recv()
	if err == nil && created.Canceled {
		err = errors.New(created.CancelReason)
	}
	return stream, err
}

// expectEvents requires so many events, in order.
func expectEvents(stream pb.Watch_WatchClient, want int) error {
	got, last := 0, int64(0)
	for got < want {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if response.Canceled {
			return fmt.Errorf("%w: %v", errStreamEnded, response)
		}
		for _, e := range response.Events {
			if e.Kv.ModRevision < last {
				return fmt.Errorf("revision %d came after %d", e.Kv.ModRevision, last)
			}
			got, last = got+1, e.Kv.ModRevision
		}
	}
	return wantCount("events", got, want, nil)
}

// writeWatched puts keys, which a watcher that does read must get.
func (r *rig) writeWatched(ctx context.Context, t *testing.T, prefix string, keys, valueBytes int) {
	reader, err := watch(ctx, r.dial(t, 1)[0], prefix, 0, true)
	harness.Check(t, "starting the watcher that reads", err)
	read := make(chan error, 1)
	go func() { read <- expectEvents(reader, keys) }()
	r.fill(t, prefix, keys, valueBytes, 0)
	crowd(t, 1, func(int) error { return <-read })
}

func TestWatchers(t *testing.T) {
	r := start(t, 3)
	// A connection that is dropped for one of its streams takes the others along.
	const dropped = "code = Unavailable"

	r.flood("synced", func(ctx context.Context, t *testing.T) {
		clients := r.dial(t, 500)
		spread(t, 50, 5000, func(i int) error {
			_, err := watch(ctx, clients[i%len(clients)], "large/", 0, i%2 == 0)
			return err
		})
		r.writeWatched(ctx, t, "large/", 200, 1<<20)
	})

	r.flood("behind", func(ctx context.Context, t *testing.T) {
		from := r.fill(t, "large/", 100, 1<<20, 0)
		clients := r.dial(t, 100)
		crowd(t, 5000, func(i int) error {
			_, err := watch(ctx, clients[i%len(clients)], "large/", from+int64(i%100), true)
			return err
		}, dropped)
		r.writeWatched(ctx, t, "large/", 20, 1<<20)
	})

	r.flood("small", func(ctx context.Context, t *testing.T) {
		clients := r.dial(t, 100)
		spread(t, 50, 5000, func(i int) error {
			_, err := watch(ctx, clients[i%len(clients)], "small/", 0, false)
			return err
		})
		spread(t, 8, 3000, func(i int) error {
			_, err := r.target.Put(ctx, &pb.PutRequest{Key: key("small/", i), Value: noise(100)})
			return err
		})
	})

	r.flood("one stream", func(ctx context.Context, t *testing.T) {
		const asked = 500_000
		stream, err := r.dial(t, 1)[0].Watch(ctx)
		harness.Check(t, "opening a stream", err)
		go func() {
			for range asked {
				// Its error is Recv's too.
				_ = stream.Send(create(&pb.WatchCreateRequest{Key: []byte("crowded/"), RangeEnd: end("crowded/"), PrevKv: true}))
			}
		}()
		var created []int64
		for range asked {
			response, err := stream.Recv()
			harness.Check(t, "creating a watcher", err)
			if !response.Canceled {
				created = append(created, response.WatchId)
			} else if response.CancelReason != tooMany {
				t.Fatalf("got %v", response)
			}
		}
		if t.Logf("%d of %d watchers were created", len(created), asked); len(created) < 400_000 {
			t.Fatal("want 400,000 at least")
		}
		// That makes room for the one that reads.
		harness.Check(t, "cancelling a watcher", stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: created[0]}}}))
		_, err = stream.Recv()
		harness.Check(t, "cancelling a watcher", err)
		r.writeWatched(ctx, t, "crowded/", 100, 1<<20)
	})

	r.flood("gateway", func(ctx context.Context, t *testing.T) {
		web, encode := harness.Browse(t, "http://"+r.target.ClientAddress, nil), base64.StdEncoding.EncodeToString
		request := fmt.Sprintf(`{"create_request":{"key":%q,"range_end":%q}}`, encode([]byte("json/")), encode(end("json/")))
		spread(t, 20, 1000, func(int) error {
			_, err := web.Open(ctx, http.MethodPost, "/v3/watch", strings.NewReader(request)) //nolint:bodyclose // The context does.
			return err
		})
		r.writeWatched(ctx, t, "json/", 50, 1<<20)
	})
}
