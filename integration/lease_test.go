package integration

import (
	"fmt"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func awaitRemaining(t *testing.T, m *harness.Member, lease, atMost int64) {
	t.Helper()
	harness.Eventually(t, "a lease to run down", func() error {
		if remaining := timeToLive(t, m, lease).TTL; remaining > atMost {
			return fmt.Errorf("%d s remain, want at most %d", remaining, atMost)
		}
		return nil
	})
}

func renew(t *testing.T, m *harness.Member, lease int64) (ttl int64) {
	t.Helper()
	stream, err := m.LeaseKeepAlive(harness.Context(t))
	harness.Check(t, "opening a keepalive stream", err)
	harness.Check(t, "renewing", stream.Send(&pb.LeaseKeepAliveRequest{ID: lease}))
	response, err := stream.Recv()
	harness.Check(t, "renewing", err)
	return response.TTL
}

func awaitNoLeader(t *testing.T, m *harness.Member) {
	t.Helper()
	harness.Eventually(t, m.Name+" to know of no leader", func() error {
		status, err := m.Probe()
		if err == nil && status.Leader != 0 {
			return fmt.Errorf("it follows %x", status.Leader)
		}
		return err
	})
}

func TestLeaseExpiresInOneRevisionAndNeverEarly(t *testing.T) {
	const ttl = 8
	c := start(t, 3)
	lease := grant(t, c.Members[0], ttl)
	attached := attach(t, c.Members[1], lease, "key/c", "key/a", "key/b")
	stream := openWatch(t, c.Members[2], &pb.WatchCreateRequest{Key: zero, RangeEnd: zero, StartRevision: attached + 1})

	// The wait makes an expiry at the grant's deadline, rather than the renewal's, measurably early.
	awaitRemaining(t, c.Members[0], lease, ttl-2)
	renewed := time.Now()
	wantEqual(t, "TTL of the renewal", renew(t, c.Members[1], lease), ttl)
	events := eventsThrough(t, stream, attached+1)
	if lived := time.Since(renewed); lived < ttl*time.Second {
		t.Errorf("a lease of %d s expired %v after its renewal", ttl, lived)
	}

	var want []*mvccpb.Event
	for _, key := range []string{"key/a", "key/b", "key/c"} {
		want = append(want, &mvccpb.Event{Type: mvccpb.Event_DELETE, Kv: &mvccpb.KeyValue{Key: []byte(key), ModRevision: attached + 1}})
	}
	wantEqual(t, "events of the expiry", events, want)
	for _, m := range c.Members {
		wantEqual(t, "revision on "+m.Name, revisionOf(t, m), attached+1)
		wantEqual(t, "time to live on "+m.Name, timeToLive(t, m, lease).TTL, -1)
		wantEqual(t, "TTL of a late renewal on "+m.Name, renew(t, m, lease), 0)
	}
}

func TestElectionNeitherRestartsNorSpendsALease(t *testing.T) {
	const (
		ttl    = 1000
		used   = 8
		outage = 6 * time.Second
		// slack covers rounding to seconds, and members learning of one event at different times.
		slack = 3
	)
	c := start(t, 3)
	leader := c.Leader()
	bystander, sleeper := c.Except(leader)[0], c.Except(leader)[1]
	lease := grant(t, leader, ttl)
	awaitRemaining(t, leader, lease, ttl-used)

	began := time.Now()
	before := timeToLive(t, leader, lease).TTL
	sleeper.Pause()
	leader.Kill()
	awaitNoLeader(t, bystander)
	time.Sleep(outage) // The time that passes is what is being tested.
	sleeper.Resume()
	bystander.AwaitReady()
	sleeper.AwaitReady()

	for _, m := range c.Except(leader) {
		after := timeToLive(t, m, lease).TTL
		withLeader := int64((time.Since(began) - outage).Seconds())
		if after > ttl-used+slack {
			t.Errorf("%s: the election raised the time to live from %d s to %d s", m.Name, before, after)
		}
		if after < before-withLeader-slack {
			t.Errorf("%s: the time to live fell from %d s to %d s, with a leader for at most %d s", m.Name, before, after, withLeader)
		}
	}
}
