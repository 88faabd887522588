package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func TestHasLeader(t *testing.T) {
	c := start(t, 3)
	m := c.Members[0]
	needy := clientv3.WithRequireLeader(harness.Context(t))
	key := []byte("key")
	_, err := m.Put(needy, &pb.PutRequest{Key: key, Value: []byte("before")})
	harness.Check(t, "writing while there is a leader", err)

	patient := openWatch(t, m, &pb.WatchCreateRequest{Key: key})
	watch, err := m.Watch(needy)
	harness.Check(t, "opening a watch stream", err)
	createWatch(t, watch, &pb.WatchCreateRequest{Key: key})
	renewals, err := m.LeaseKeepAlive(needy)
	harness.Check(t, "opening a keepalive stream", err)
	harness.Check(t, "renewing", renewals.Send(&pb.LeaseKeepAliveRequest{ID: 1}))
	_, err = renewals.Recv()
	harness.Check(t, "renewing", err)

	for _, other := range c.Except(m) {
		other.Kill()
	}
	_, err = watch.Recv()
	wantError(t, "an open watch stream", err, rpctypes.ErrGRPCNoLeader)
	_, err = renewals.Recv()
	wantError(t, "an open keepalive stream", err, rpctypes.ErrGRPCNoLeader)

	_, err = m.Put(needy, &pb.PutRequest{Key: key})
	wantError(t, "a put", err, rpctypes.ErrGRPCNoLeader)
	local := &pb.RangeRequest{Key: key, Serializable: true}
	_, err = m.Range(needy, local)
	wantError(t, "a serializable read", err, rpctypes.ErrGRPCNoLeader)
	if watch, err = m.Watch(needy); err == nil {
		_, err = watch.Recv()
	}
	wantError(t, "a new watch stream", err, rpctypes.ErrGRPCNoLeader)

	wantEqual(t, "keys read without hasleader", read(t, m, local).Count, 1)
	c.StartAll()
	events := eventsThrough(t, patient, put(t, m, "key", "after"))
	wantEqual(t, "first event on the stream without hasleader", string(events[0].Kv.Value), "after")
}

func TestRequestLimitFlags(t *testing.T) {
	const maxBytes, maxOps = 4096, 4
	m := start(t, 1, fmt.Sprint("--max-request-bytes=", maxBytes), fmt.Sprint("--max-txn-ops=", maxOps)).Members[0]
	ctx := harness.Context(t)
	revision := put(t, m, "key", strings.Repeat("v", maxBytes-100))
	_, err := m.Put(ctx, &pb.PutRequest{Key: []byte("key"), Value: make([]byte, maxBytes)})
	wantError(t, "a put over the limit", err, rpctypes.ErrGRPCRequestTooLarge)

	deletes := slices.Repeat([]*pb.RequestOp{harness.DeleteOp(&pb.DeleteRangeRequest{Key: []byte("key")})}, maxOps+1)
	_, err = m.Txn(ctx, &pb.TxnRequest{Success: deletes})
	wantError(t, "a Txn over the limit", err, rpctypes.ErrGRPCTooManyOps)
	wantEqual(t, "revision after the refusals", revisionOf(t, m), revision)
	_, err = m.Txn(ctx, &pb.TxnRequest{Success: deletes[:maxOps]})
	harness.Check(t, "a Txn at the limit", err)
}

func TestQuota(t *testing.T) {
	const quota, valueBytes = 2 << 20, 32 << 10
	c := start(t, 3, fmt.Sprint("--quota-backend-bytes=", quota))
	m := c.Except(c.Leader())[0]
	ctx := harness.Context(t)
	size := func() int64 {
		status, err := m.Status(ctx, &pb.StatusRequest{})
		harness.Check(t, "asking for the size", err)
		return status.DbSize
	}
	alarms := func() []*pb.AlarmMember {
		response, err := m.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
		harness.Check(t, "listing alarms", err)
		return response.Alarms
	}

	// One key is overwritten, so it is old versions that fill the quota.
	var err error
	stored := -valueBytes
	for ; err == nil && stored <= 2*quota; stored += valueBytes {
		_, err = m.Put(ctx, &pb.PutRequest{Key: []byte("key"), Value: make([]byte, valueBytes)})
	}
	wantError(t, "filling the store", err, rpctypes.ErrGRPCNoSpace)
	if full := size(); stored < quota/2 || stored > quota+valueBytes || full < int64(stored) {
		t.Fatalf("a quota of %d bytes took %d, and reports a size of %d", quota, stored, full)
	}
	harness.Eventually(t, "the NOSPACE alarm", func() error {
		if raised := alarms(); len(raised) == 0 || raised[0].Alarm != pb.AlarmType_NOSPACE {
			return fmt.Errorf("the alarms are %v", raised)
		}
		return nil
	})

	small := &pb.PutRequest{Key: []byte("small")}
	wantRefusals := func(when string) {
		for _, m := range c.Members {
			_, err := m.Put(ctx, small)
			wantError(t, "a put "+when, err, rpctypes.ErrGRPCNoSpace)
			_, err = m.Txn(ctx, &pb.TxnRequest{Failure: []*pb.RequestOp{harness.PutOp(small)}})
			wantError(t, "a Txn with a put in the branch not taken "+when, err, rpctypes.ErrGRPCNoSpace)
			_, err = m.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: immortalTTL})
			wantError(t, "a grant "+when, err, rpctypes.ErrGRPCNoSpace)
		}
	}
	wantRefusals("when full")
	wantEqual(t, "puts applied", get(t, m, "key").GetVersion(), int64(stored/valueBytes))
	deleted, err := m.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte("key")})
	harness.Check(t, "deleting when full", err)
	compact(t, m, deleted.Header.Revision)
	// The last value may stay, as the prev_kv of the change at the compaction point.
	if left := size(); left > 2*valueBytes {
		t.Errorf("the size is %d bytes after a physical compaction of everything", left)
	}

	wantRefusals("until the alarm is disarmed")
	for _, alarm := range alarms() {
		_, err := m.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: alarm.MemberID, Alarm: alarm.Alarm})
		harness.Check(t, "disarming", err)
	}
	wantEqual(t, "alarms after disarming", len(alarms()), 0)
	for _, m := range c.Members {
		put(t, m, "key", strings.Repeat("v", valueBytes))
	}
}
