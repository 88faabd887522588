//go:build overload && linux

package overload

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	bystanderTTL   = 5 // seconds
	bystanderPause = 50 * time.Millisecond
)

// bystander is an ordinary clientv3 client of the flooded member. It holds a
// lease, and writes, reads and watches a small key. None of that may fail.
type bystander struct {
	t       *testing.T
	client  *clientv3.Client
	lease   clientv3.LeaseID
	stop    context.CancelFunc
	running sync.WaitGroup

	worstPut, worstGet time.Duration
	written, watched   int64 // revisions
}

func startBystander(t *testing.T, m *harness.Member) *bystander {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{m.ClientAddress}, Logger: zap.NewNop()})
	harness.Check(t, "connecting the bystander", err)
	t.Cleanup(func() { _ = client.Close() })
	granted, err := client.Grant(harness.Context(t), bystanderTTL)
	harness.Check(t, "granting the bystander's lease", err)
	// It outlasts the test's context, to take its leave in order.
	ctx, stop := context.WithCancel(context.WithoutCancel(t.Context()))
	b := &bystander{t: t, client: client, lease: granted.ID, stop: stop}
	renewals, err := client.KeepAlive(ctx, b.lease)
	harness.Check(t, "keeping the bystander's lease", err)
	<-renewals
	b.running.Go(func() {
		for range renewals {
			continue
		}
		if ctx.Err() == nil {
			t.Error("the bystander's client gave up its lease")
		}
	})
	b.repeat(ctx, "put", &b.worstPut, func(ctx context.Context) error {
		put, err := client.Put(ctx, "bystander", "here", clientv3.WithLease(b.lease))
		if err == nil {
			b.written = put.Header.Revision
		}
		return err
	})
	b.repeat(ctx, "get", &b.worstGet, func(ctx context.Context) error {
		_, err := client.Get(ctx, "bystander")
		return err
	})
	events := client.Watch(context.WithoutCancel(ctx), "bystander", clientv3.WithCreatedNotify(), clientv3.WithFilterDelete())
	<-events
	t.Cleanup(func() {
		for b.watched < b.written && !t.Failed() {
			select {
			case response, open := <-events:
				if !open || response.Err() != nil {
					t.Errorf("the bystander's watch ended: %v", response.Err())
				}
				for _, e := range response.Events {
					b.watched = e.Kv.ModRevision
				}
			case <-time.After(harness.Patience):
				t.Errorf("the bystander's watch stopped at revision %d of %d", b.watched, b.written)
			}
		}
	})
	return b
}

func (b *bystander) repeat(ctx context.Context, name string, worst *time.Duration, call func(context.Context) error) {
	b.running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(bystanderPause) {
			began := time.Now()
			attempt, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
			err := call(attempt)
			if cancel(); err != nil {
				b.t.Errorf("the bystander's %s: %v", name, err)
				return
			}
			*worst = max(*worst, time.Since(began).Round(time.Millisecond))
		}
	})
}

// finish returns the figures.
func (b *bystander) finish() string {
	b.stop()
	b.running.Wait()
	if !b.t.Failed() {
		lease := pb.NewLeaseClient(b.client.ActiveConnection())
		if _, err := lease.LeaseRevoke(harness.Context(b.t), &pb.LeaseRevokeRequest{ID: int64(b.lease)}); err != nil {
			b.t.Errorf("the bystander's lease did not last: %v", err)
		}
	}
	return fmt.Sprintf("slowest put %v, slowest get %v", b.worstPut, b.worstGet)
}
