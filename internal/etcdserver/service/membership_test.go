package service

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// uptimes is a Liveness. A node that it does not list is down.
type uptimes map[raftimpl.NodeID]time.Duration

func (u uptimes) Alive(id raftimpl.NodeID) bool { return u[id] > 0 }

func (u uptimes) AliveFor(id raftimpl.NodeID, d time.Duration) bool { return u[id] >= d }

func newMembership(m *requesttest.Member, c MembershipConfig) *Membership {
	c.Logger = discard
	return NewMembership(m.Path, headersOf(m), c)
}

// decideAs has the leader answer every write with one record.
func decideAs(m *requesttest.Member, rec journal.Record) {
	m.Decide = func(*journal.State, proto.Message) journal.Record { return rec }
}

func idsOf(members []*pb.Member) string {
	var ids []uint64
	for _, m := range members {
		ids = append(ids, m.ID)
	}
	return fmt.Sprint(ids)
}

func TestOnlyAStrictCheckRefusesToAddWhileAMemberHasJustReturned(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		req := &pb.MemberAddRequest{PeerURLs: []string{"http://d"}, IsLearner: true}
		decideAs(m, journal.Record{Outcome: journal.Outcome{Member: 4}, Effect: journal.Member{ID: 4, Learner: true}})
		nodes := uptimes{1: time.Hour, 2: time.Hour, 3: healthyFor - 1}
		strict := newMembership(m, MembershipConfig{Strict: true, Liveness: nodes})
		expect.Error(t, errOf(strict.Add(t.Context(), req)), ErrUnhealthy)
		expect.Equal(t, "members after the refusal", len(m.Views.Latest().Members), 3)

		resp, err := newMembership(m, MembershipConfig{Liveness: nodes}).Add(t.Context(), req)
		expect.Error(t, err, nil)
		expectHeader(t, resp.Header, 0)
		expect.Equal(t, "the new member", proto.Equal(resp.Member, &pb.Member{ID: 4, PeerURLs: req.PeerURLs, IsLearner: true}), true)
		expect.Equal(t, "the members", idsOf(resp.Members), "[1 2 3 4]")

		nodes[3] = healthyFor
		expect.Error(t, errOf(strict.Add(t.Context(), req)), nil)
	})
}

func TestRemoveWaitsUntilTheMemberIsGone(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		decideAs(m, journal.Record{Effect: journal.Member{ID: 3, Stage: multiregion.Leaving}})
		var resp *pb.MemberRemoveResponse
		call := requesttest.Start(func() (err error) {
			resp, err = newMembership(m, MembershipConfig{}).Remove(t.Context(), &pb.MemberRemoveRequest{ID: 3})
			return err
		})
		expect.Equal(t, "ended while the member was leaving", call.EndsWithin(time.Second), false)
		m.Commit(journal.RemoveMember{ID: 3})
		expect.Error(t, call.Wait(), nil)
		expect.Equal(t, "the members", idsOf(resp.Members), "[1 2]")
	})
}

func TestStoppingIsSuccessOnlyForAMemberThatRemovedItself(t *testing.T) {
	for _, test := range []struct {
		id          raftimpl.NodeID
		toldByAPeer bool
		want        error
	}{{1, true, nil}, {1, false, request.ErrStopped}, {2, true, request.ErrStopped}} {
		requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
			decideAs(m, journal.Record{Effect: journal.Member{ID: test.id, Stage: multiregion.Leaving}})
			membership := newMembership(m, MembershipConfig{Removed: func() bool { return test.toldByAPeer }})
			time.AfterFunc(time.Second, m.Stop)
			resp, err := membership.Remove(t.Context(), &pb.MemberRemoveRequest{ID: uint64(test.id)})
			expect.Error(t, err, test.want)
			if err == nil {
				expect.Equal(t, "the members", idsOf(resp.Members), "[2 3]")
			}
		})
	}
}

func TestPromoteWaitsUntilTheRegionsHaveFollowed(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Commit(journal.Member{ID: 4, Learner: true})
		decideAs(m, journal.Record{Effect: journal.Member{ID: 4, Stage: multiregion.Joining}})
		call := requesttest.Start(func() error {
			return errOf(newMembership(m, MembershipConfig{}).Promote(t.Context(), &pb.MemberPromoteRequest{ID: 4}))
		})
		expect.Equal(t, "ended while the member was joining", call.EndsWithin(time.Second), false)
		m.Commit(journal.Member{ID: 4})
		expect.Error(t, call.Wait(), nil)
	})
}

func TestMoveLeader(t *testing.T) {
	for name, test := range map[string]struct {
		leader, target raftimpl.NodeID
		transfers      int
		want           error
	}{
		"to a voter":        {1, 2, 1, nil},
		"to a dead voter":   {1, 3, 1, request.ErrTimeout},
		"to itself":         {1, 1, 0, nil},
		"to a learner":      {1, 4, 0, ErrBadTransferee},
		"to no member":      {1, 5, 0, ErrBadTransferee},
		"asked of follower": {3, 2, 0, ErrNotLeader},
	} {
		t.Run(name, func(t *testing.T) {
			requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
				m.Commit(journal.Member{ID: 4, Learner: true})
				m.Leadership.Set(test.leader, requesttest.Term)
				transfers := 0
				membership := newMembership(m, MembershipConfig{TransferLeadership: func(to raftimpl.NodeID) {
					transfers++
					if to == 2 {
						m.Leadership.Set(to, requesttest.Term+1)
					}
				}})
				expect.Error(t, errOf(membership.MoveLeader(t.Context(), &pb.MoveLeaderRequest{TargetID: uint64(test.target)})), test.want)
				synctest.Wait()
				expect.Equal(t, "transfers", transfers, test.transfers)
			})
		})
	}
}
