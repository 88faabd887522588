package integration

import (
	"fmt"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// Several clients run at once so that reads share rounds, and one that arrives during a round
// must wait for the next.
func TestEveryMemberReadsTheLastAcknowledgedWrite(t *testing.T) {
	const clients, writes = 6, 100
	c := start(t, 3)
	ctx := harness.Context(t)
	var group sync.WaitGroup
	for n := range clients {
		group.Go(func() {
			key := fmt.Appendf(nil, "key/%d", n)
			for i := range writes {
				written, err := c.Member(n+i).Put(ctx, &pb.PutRequest{Key: key})
				if err != nil {
					t.Errorf("writing: %v", err)
					return
				}
				for j := range c.Members {
					m := c.Member(n + i + j + 1)
					seen, err := m.Range(ctx, &pb.RangeRequest{Key: key})
					if err != nil || len(seen.Kvs) != 1 || seen.Kvs[0].ModRevision != written.Header.Revision {
						t.Errorf("after revision %d, %s read {%v}, error %v", written.Header.Revision, m.Name, seen, err)
						return
					}
				}
			}
		})
	}
	group.Wait()
}

// A member that wakes up is behind, and a leader that does still believes that it leads.
func TestWokenMemberServesNoStaleRead(t *testing.T) {
	c := start(t, 3)
	for _, role := range []string{"follower", "leader"} {
		sleeper := c.Leader()
		if role == "follower" {
			sleeper = c.Except(sleeper)[0]
		}
		put(t, sleeper, "key", "stale")
		sleeper.Pause()
		put(t, c.Leader(), "key", "fresh")

		// A stream lets the request be waiting in the member's socket when it wakes.
		call, err := sleeper.RangeStream(harness.Context(t), &pb.RangeRequest{Key: []byte("key")})
		harness.Check(t, "sending a read to a paused "+role, err)
		sleeper.Resume()
		chunk, err := call.Recv()
		if status.Code(err) == codes.Unavailable {
			// Clients retry such a read, as the one below does.
			sleeper.AwaitReady()
		} else if kvs := chunk.GetRangeResponse().GetKvs(); len(kvs) != 1 || string(kvs[0].Value) != "fresh" {
			t.Fatalf("a woken %s read {%v}, error %v", role, chunk, err)
		}
		wantEqual(t, "value on the woken "+role, string(get(t, sleeper, "key").GetValue()), "fresh")
	}
}
