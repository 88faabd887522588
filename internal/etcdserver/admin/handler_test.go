package admin

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// quietCluster is what a real placement driver needs, for a cluster in which no node ever answers.
type quietCluster struct {
	// These are nil, since a driver that hears from nobody changes no member and no format.
	placement.Membership
	placement.FormatRecord
	placement.Router

	member *requesttest.Member
}

func (c quietCluster) Ledger() (*ledger.Ledger, multiregion.Watermark) {
	return c.member.Views.Latest().Ledger, multiregion.FirstWatermark
}

func (c quietCluster) Log(u ledger.Update, applied func()) {
	c.member.Commit(journal.UpdateRegions{Update: u})
	if applied != nil {
		c.member.Loop.Post(applied)
	}
}

func (quietCluster) Members() []multiregion.Member {
	return []multiregion.Member{{Address: multiregion.Address{ID: requesttest.Self}}}
}

func (quietCluster) Format() wire.Format                      { return wire.LatestFormat }
func (quietCluster) Alive(raftimpl.NodeID) bool               { return false }
func (quietCluster) Space(raftimpl.NodeID) (s raftimpl.Space) { return s }
func (quietCluster) OnSpace(func())                           {}
func (quietCluster) RaiseShortage([]raftimpl.NodeID)          {}
func (quietCluster) ClearShortage([]raftimpl.NodeID)          {}
func (quietCluster) OutOfSpace() bool                         { return false }

// silentNetwork loses every message.
type silentNetwork struct{}

func (silentNetwork) Send(raftimpl.NodeID, channel.ID, []byte)         {}
func (silentNetwork) Handle(channel.ID, func(raftimpl.NodeID, []byte)) {}

// leadWithDriver starts a driver on the member. It returns the Regions of another member, which sends its commands there.
func leadWithDriver(t *testing.T, m *requesttest.Member) (*Regions, *placement.Driver) {
	cluster := quietCluster{member: m}
	drivers := placement.NewService(placement.Config{
		Self: requesttest.Self, Loop: m.Loop, Network: silentNetwork{}, Heartbeats: cluster, Router: cluster, Rand: rand.New(rand.NewPCG(1, 0)),
		Logger: slog.New(slog.DiscardHandler), ElectionTimeout: requesttest.ElectionTimeout,
		Policy: plan.Policy{Replicas: 1, SplitBytes: 1 << 20, RebuildDelay: time.Hour},
	})
	var driver *placement.Driver
	expect.Error(t, m.Waiter.RunStep(t.Context(), func() {
		driver = drivers.StartDriver(requesttest.Term, placement.Journal{Log: cluster, Members: cluster, Space: cluster, Format: cluster}, nil)
	}), nil)
	lag := func() map[raftimpl.NodeID]raftimpl.Index { return map[raftimpl.NodeID]raftimpl.Index{2: 5} }
	NewHandler(m.Waiter, m.Network, func() *placement.Driver { return driver }, lag)

	follower := m.Path
	follower.Leadership = request.NewLeadership(2)
	follower.Leadership.Set(requesttest.Self, requesttest.Term)
	return NewRegions(follower, m.Peer(2), nil, 0, 0), driver
}

func TestTheDriversRefusalsReachTheCaller(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		regions, _ := leadWithDriver(t, m)
		ctx := t.Context()
		expect.Error(t, regions.Split(ctx, nil), multiregion.Refusal("the key to split at is empty"))
		expect.Error(t, regions.Merge(ctx, 8, 9), multiregion.Refusal("there is no region 8"))
		expect.Error(t, regions.Merge(ctx, multiregion.FirstRegion, 9), multiregion.Refusal("there is no region 9"))
		expect.Error(t, regions.Move(ctx, multiregion.FirstRegion, requesttest.Self, 9), multiregion.Refusal("there is no node 9"))
		expect.Error(t, regions.RemoveStore(ctx, 9), multiregion.Refusal("there is no store 9"))
		_, err := regions.send(ctx, command{Action: "new"})
		expect.Error(t, err, multiregion.Refusal(`the leader does not know the action "new": it runs an older version`))
	})
}

func TestAnAddedStoreShowsInTheOverview(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		regions, _ := leadWithDriver(t, m)
		id, err := regions.AddStore(t.Context(), "s", []string{"http://s"})
		expect.Error(t, err, nil)
		all, err := regions.Overview(t.Context())
		expect.Error(t, err, nil)
		expect.Equal(t, "regions and nodes", [2]int{len(all.Regions), len(all.Nodes)}, [2]int{1, 2})
		expect.Equal(t, "the store", fmt.Sprint(all.Nodes[1].Address), fmt.Sprint(multiregion.Address{ID: id, Name: "s", PeerURLs: []string{"http://s"}}))
		expect.Equal(t, "the journal's lag", all.JournalLag[2], 5)
	})
}

func TestAnOperationIsInterruptedWhenItsDriverStops(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		regions, driver := leadWithDriver(t, m)
		id, err := regions.AddStore(t.Context(), "s", []string{"http://s"})
		expect.Error(t, err, nil)
		call := requesttest.Start(func() error { return regions.RemoveStore(t.Context(), id) })
		m.Loop.Post(driver.Stop)
		expect.Error(t, call.Wait(), multiregion.ErrInterrupted)
	})
}
