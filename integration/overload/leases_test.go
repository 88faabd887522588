//go:build overload && linux

package overload

import (
	"context"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func (r *rig) awaitNoKeys(ctx context.Context, t *testing.T, prefix string) {
	for _, m := range r.Members {
		harness.Eventually(t, "the keys to go", func() error {
			got, err := m.Range(ctx, &pb.RangeRequest{Key: []byte(prefix), RangeEnd: end(prefix), CountOnly: true})
			return wantCount("keys", got.GetCount(), 0, err)
		})
	}
}

func TestLeaseWithAMillionKeys(t *testing.T) {
	const keys, prefix = 1_000_000, "leased/"
	r := start(t, 3)
	lease, err := r.target.LeaseGrant(harness.Context(t), &pb.LeaseGrantRequest{TTL: 3600})
	harness.Check(t, "granting the lease", err)
	r.fill(t, prefix, keys, 16, lease.ID)

	r.flood("list", func(ctx context.Context, t *testing.T) {
		someServed(t, crowd(t, 100, func(int) error {
			got, err := r.target.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: lease.ID, Keys: true})
			return wantCount("keys", len(got.GetKeys()), keys, err)
		}, tooMany))
	})

	r.flood("revoke", func(ctx context.Context, t *testing.T) {
		var watchers []pb.Watch_WatchClient
		for _, client := range r.dial(t, 8) {
			stream, err := watch(ctx, client, prefix, 0, false)
			harness.Check(t, "starting a watcher", err)
			watchers = append(watchers, stream)
		}
		crowd(t, 1, func(int) error {
			_, err := r.target.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: lease.ID})
			return err
		})
		crowd(t, len(watchers), func(i int) error { return expectEvents(watchers[i], keys) })
		r.awaitNoKeys(ctx, t, prefix)
	})
}

func TestLeasesThatExpireTogether(t *testing.T) {
	const leases, prefix = 100_000, "brief/"
	r := start(t, 3)
	r.flood("expire", func(ctx context.Context, t *testing.T) {
		stream, err := watch(ctx, r.dial(t, 1)[0], prefix, 0, false)
		harness.Check(t, "starting a watcher", err)
		// A TTL is whole seconds, so they all end within one.
		ending := time.Now().Add(time.Minute)
		spread(t, 256, leases, func(i int) error {
			lease, err := r.target.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: int64(time.Until(ending) / time.Second)})
			if err == nil {
				_, err = r.target.Put(ctx, &pb.PutRequest{Key: key(prefix, i), Lease: lease.ID})
			}
			return err
		})
		someServed(t, crowd(t, 200, func(int) error {
			_, err := r.target.LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
			return err
		}, tooMany))
		harness.Check(t, "watching them come and go", expectEvents(stream, 2*leases))
		t.Logf("the last ended %v late", time.Since(ending).Round(10*time.Millisecond))
		r.awaitNoKeys(ctx, t, prefix)
	})
}
