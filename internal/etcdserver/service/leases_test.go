package service

import (
	"context"
	"fmt"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/etcdserver/sequencer"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// startTimers starts, on a running lease clock, a timer for each lease that the member has.
func startTimers(m *requesttest.Member) *lease.Timers {
	timers := lease.NewTimers(time.Second)
	timers.Observe(time.Now(), requesttest.Term, true, time.Now())
	timers.Reset(time.Now(), m.Views.Latest().Leases)
	return timers
}

func newLeases(m *requesttest.Member) *Leases {
	return NewLeases(m.Path, headersOf(m), NewLeaseClock(startTimers(m), time.Now, m.Leadership, m.Network, requesttest.ElectionTimeout))
}

func attach(m *requesttest.Member, key string, id int64) {
	m.CommitTxn(mvcc.PutTxn(&pb.PutRequest{Key: []byte(key), Lease: id}))
}

func TestGrantAndRenewAnswerWithWhatTheLeaderDecided(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		leases := newLeases(m)
		decideAs(m, journal.Record{Outcome: journal.Outcome{Lease: 9, TTL: 2}})
		granted, err := leases.Grant(t.Context(), &pb.LeaseGrantRequest{TTL: 1})
		expect.Error(t, err, nil)
		expectHeader(t, granted.Header, 1)
		expect.Equal(t, "the ID and TTL", [2]int64{granted.ID, granted.TTL}, [2]int64{9, 2})

		decideAs(m, journal.Record{})
		renewed, err := leases.Renew(t.Context(), &pb.LeaseKeepAliveRequest{ID: 5})
		expect.Error(t, err, nil)
		expect.Equal(t, "the ID and TTL of a lease that has ended", [2]int64{renewed.ID, renewed.TTL}, [2]int64{5, 0})
	})
}

func TestARevocationHasANewRevisionOnlyIfItDeletesKeys(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Commit(journal.Renew{Lease: 1, TTL: 10}, journal.Renew{Lease: 2, TTL: 10})
		attach(m, "k", 2)
		m.Decide = func(s *journal.State, body proto.Message) journal.Record {
			return sequencer.RevokeLease(s, mvcc.LeaseID(body.(*pb.LeaseRevokeRequest).ID))
		}
		leases := newLeases(m)
		for _, test := range []struct{ id, revision int64 }{{1, 2}, {2, 3}} {
			resp, err := leases.Revoke(t.Context(), &pb.LeaseRevokeRequest{ID: test.id})
			expect.Error(t, err, nil)
			expectHeader(t, resp.Header, test.revision)
		}
		expect.Error(t, errOf(leases.Revoke(t.Context(), &pb.LeaseRevokeRequest{ID: 1})), mvcc.ErrLeaseNotFound)
	})
}

func TestTimeToLiveGoesByTheLeadersTimer(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Commit(journal.Renew{Lease: 1, TTL: 60})
		attach(m, "b", 1)
		attach(m, "a", 1)
		NewLeaseClock(startTimers(m), time.Now, request.NewLeadership(2), m.Peer(2), requesttest.ElectionTimeout)
		// This member restarts 20.5 s later, and gives the lease its whole TTL.
		time.Sleep(20500 * time.Millisecond)
		leases := newLeases(m)
		ask := func(id int64, keys bool) string {
			resp, err := leases.TimeToLive(t.Context(), &pb.LeaseTimeToLiveRequest{ID: id, Keys: keys})
			expect.Error(t, err, nil)
			expectHeader(t, resp.Header, 3)
			return fmt.Sprintf("%d of %d %s", resp.TTL, resp.GrantedTTL, resp.Keys)
		}
		expect.Equal(t, "while this member leads", ask(1, false), "60 of 60 []")
		expect.Equal(t, "a lease that does not exist", ask(2, true), "-1 of 0 []")

		// Member 3 never answers, and member 2 takes over from it.
		m.Peer(3).Serve(channel.TimeToLive, func(ctx context.Context, _ []byte) ([]byte, error) {
			m.Leadership.Set(2, requesttest.Term)
			<-ctx.Done()
			return nil, ctx.Err()
		})
		m.Leadership.Set(3, requesttest.Term)
		expect.Equal(t, "one election timeout later", ask(1, true), "38 of 60 [a b]")
	})
}

func TestALeasesKeysAreShownOnlyToThoseWhoMayReadThem(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Commit(journal.Renew{Lease: 1, TTL: 60})
		attach(m, "k", 1)
		m.EnableAuth()
		leases, alice := newLeases(m), m.Login("alice")
		expect.Error(t, errOf(leases.TimeToLive(m.Anonymous(), &pb.LeaseTimeToLiveRequest{ID: 1})), auth.ErrNoUser)
		expect.Error(t, errOf(leases.TimeToLive(alice, &pb.LeaseTimeToLiveRequest{ID: 1})), nil)
		expect.Error(t, errOf(leases.TimeToLive(alice, &pb.LeaseTimeToLiveRequest{ID: 1, Keys: true})), auth.ErrPermissionDenied)
		expect.Error(t, errOf(leases.List(alice, nil)), auth.ErrPermissionDenied)
	})
}

func TestLeasesAreListedByDeadline(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Commit(journal.Renew{Lease: 1, TTL: 30}, journal.Renew{Lease: 3, TTL: 10}, journal.Renew{Lease: 2, TTL: 10}, journal.Renew{Lease: 4, TTL: 20})
		resp, err := newLeases(m).List(t.Context(), nil)
		expect.Error(t, err, nil)
		var ids []int64
		for _, l := range resp.Leases {
			ids = append(ids, l.ID)
		}
		expect.Equal(t, "the leases", fmt.Sprint(ids), "[2 3 4 1]")
	})
}
