package nodedisk

import (
	"context"
	"fmt"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/leader"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/etcdserver/retention"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// serveStore has the member answer stores, and returns store 9, which knows of some nodes.
func serveStore(m *requesttest.Member, releaser *retention.Releaser, nodes ...raftimpl.NodeID) Store {
	Member{Path: m.Path, Releaser: releaser}.ServeStores(m.Network)
	return Store{Self: 9, Network: m.Peer(9), Timeout: time.Second, Nodes: func() (all []multiregion.Address) {
		for _, id := range nodes {
			all = append(all, multiregion.Address{ID: id})
		}
		return all
	}}
}

func TestEachNodeHasItsOwnAlarmRaisedOnce(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Decide = func(_ *journal.State, body proto.Message) journal.Record {
			req := body.(*pb.AlarmRequest)
			alarm := journal.Alarm{Member: raftimpl.NodeID(req.MemberID), Type: req.Alarm}
			return journal.Record{Effect: journal.SetAlarm{Alarm: alarm, Raised: req.Action == pb.AlarmRequest_ACTIVATE}}
		}
		store := serveStore(m, nil, requesttest.Self)
		for range 2 {
			expect.Error(t, store.Alarm(t.Context()), nil)
			expect.Error(t, Member{Path: m.Path}.Alarm(t.Context()), nil)
		}
		expect.Equal(t, "the alarms", fmt.Sprint(m.Views.Latest().Alarms), fmt.Sprint([]journal.Alarm{journal.NoSpace(9), journal.NoSpace(requesttest.Self)}))
		submitted, _ := m.Writes()
		expect.Equal(t, "writes", len(submitted), 2)
	})
}

func TestAStoreTriesEachNodeUntilAMemberMovesTheSafePoint(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Commit(journal.RemoveMember{ID: 2}, journal.RemoveMember{ID: 3}, journal.Compact{Revision: 5})
		holds := retention.NewHolds(m.Loop, func(n leader.SafePointNotice) { m.Commit(journal.AdvanceSafePoint{SafePoint: n.Unused}) })
		// Node 7 hangs, and the nodes 8 and 10 are down.
		m.Peer(7).Serve(channel.Shortage, func(ctx context.Context, _ []byte) ([]byte, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		store := serveStore(m, retention.NewReleaser(m.Path, holds, m.Network, func() bool { return false }), 7, 8, requesttest.Self, 10)
		expect.Error(t, store.Hurry(t.Context()), nil)
		expect.Equal(t, "the safe point", m.Views.Latest().SafePoint, 4)
	})
}

func TestAStoreFailsIfNoMemberTakesItsRequest(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		store := serveStore(m, nil)
		expect.Equal(t, "a store that knows no node fails", store.Hurry(t.Context()) != nil, true)
		_, err := store.Network.Call(t.Context(), requesttest.Self, channel.Shortage, []byte{9})
		expect.Equal(t, "a request that is cut short fails", err != nil, true)
	})
}

func TestAutomaticCompactionSeesTheLatestViewAndTheLeadersRefusals(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Put("k", "1")
		m.Put("k", "2")
		m.Decide = func(s *journal.State, body proto.Message) journal.Record {
			if rev := mvcc.Revision(body.(*pb.CompactionRequest).Revision); rev > s.Compacted {
				return journal.Record{Effect: journal.Compact{Revision: rev}}
			}
			return journal.Record{Outcome: journal.Outcome{Err: mvcc.ErrCompacted}}
		}
		history := History{Path: m.Path}
		expect.Error(t, history.Compact(t.Context(), 2), nil)
		expect.Error(t, history.Compact(t.Context(), 2), mvcc.ErrCompacted)
		expect.Equal(t, "the bounds", fmt.Sprint(history.Bounds()), "2 3")
	})
}
