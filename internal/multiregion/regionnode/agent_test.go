package regionnode

import (
	"errors"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// fixture is the only founder of a cluster, and a driver on node 9 that the test plays.
type fixture struct {
	*regiontest.World
	node   *Node
	driver peer.Network

	reply    *multiregion.PollReply
	readable wire.Format
	failure  error
	// listed has each list of nodes that the node has been told of.
	listed [][]multiregion.Address
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{World: regiontest.NewWorld()}
	n := f.NewNode(1)
	n.Start(t, 1)
	var err error
	f.node, err = Open(Config{
		Self: 1, Loop: n.Loop, Network: n.Network, Host: n.Host, Store: n.Store, FlushTracker: n.FlushTracker, Rand: f.Rand,
		Logger: regiontest.Logger, Fail: func(err error) { f.failure = err }, ElectionTimeout: regiontest.ElectionTimeout,
		Founders: []raftimpl.NodeID{1}, NodesChanged: func(nodes []multiregion.Address) { f.listed = append(f.listed, nodes) },
	})
	if err != nil {
		t.Fatal(err)
	}
	f.node.Scrubber.Start(t.Context(), 0, nil)
	f.driver = f.Net.Join(9, f.NewLoop())
	f.driver.Handle(channel.Report, func(_ raftimpl.NodeID, payload []byte) {
		reply, err := multiregion.DecodePollReply(payload)
		if err != nil {
			t.Fatal(err)
		}
		f.reply = &reply
	})
	f.driver.Handle(channel.Format, func(_ raftimpl.NodeID, payload []byte) { f.readable = wire.Format(wire.NewReader(payload).Uint()) })
	f.Run(5 * time.Second)
	return f
}

// poll returns the node's reply, or nil.
func (f *fixture) poll(p multiregion.Poll) *multiregion.PollReply {
	f.reply = nil
	f.driver.Send(1, channel.Poll, p.Encode())
	f.Run(time.Second)
	return f.reply
}

func TestAReplyIsFullUnlessTheDriverSawTheLastOne(t *testing.T) {
	f := newFixture(t)
	first := f.poll(multiregion.Poll{})
	if !first.Full || len(first.Reports) != 1 || !first.Reports[0].Leads {
		t.Fatalf("the first reply is %+v", first)
	}
	if second := f.poll(multiregion.Poll{LastReply: first.Sequence}); second.Full || len(second.Reports) > 0 || second.Sequence != first.Sequence+1 {
		t.Errorf("the second reply is %+v", second)
	}
	if third := f.poll(multiregion.Poll{LastReply: first.Sequence}); !third.Full || len(third.Reports) != 1 {
		t.Errorf("the reply after a lost one is %+v", third)
	}
}

func TestADriverOfAnEarlierTermIsIgnored(t *testing.T) {
	f := newFixture(t)
	f.poll(multiregion.Poll{Term: 5})
	f.driver.Send(1, channel.Notice, multiregion.Notice{Term: 4, Outlook: multiregion.Outlook{Dispensable: true}}.Encode())
	destroy := multiregion.Order{Kind: multiregion.OrderDestroyRemoved, Region: 1, Serial: 1}
	reply := f.poll(multiregion.Poll{Term: 4, Orders: []multiregion.Order{destroy}})
	if reply != nil || len(f.node.Replicas.Reports()) != 1 || f.node.Pause.Outlook().Dispensable {
		t.Errorf("the reply is %+v, the replicas are %+v, and the outlook is %+v", reply, f.node.Replicas.Reports(), f.node.Pause.Outlook())
	}
}

func TestALatePollStartsNoReplicaAndNoReseed(t *testing.T) {
	f := newFixture(t)
	f.node.Data.Store().NoteDamage(mvcc.ErrDamaged)
	orders := []multiregion.Order{
		{Kind: multiregion.OrderDestroyRemoved, Region: 1, Serial: 1},
		{Kind: multiregion.OrderStartReplica, Region: 7, Serial: 1},
		{Kind: multiregion.OrderReseed},
	}
	last := f.poll(multiregion.Poll{}).Sequence
	last = f.poll(multiregion.Poll{LastReply: last - 1, Orders: orders}).Sequence
	if got := f.node.Replicas.Reports(); len(got) > 0 || f.failure != nil {
		t.Fatalf("after the late poll, the replicas are %+v and the failure is %v", got, f.failure)
	}
	reply := f.poll(multiregion.Poll{LastReply: last, Orders: orders})
	if got := f.node.Replicas.Reports(); len(got) != 1 || !errors.Is(f.failure, multiregion.ErrReseed) || reply.Condition.Repair != multiregion.RepairReseeding {
		t.Errorf("after the timely poll, the replicas are %+v, the failure is %v, and the reply is %+v", got, f.failure, reply)
	}
}

func TestAnIntactNodeIgnoresAnOrderToReseed(t *testing.T) {
	f := newFixture(t)
	f.poll(multiregion.Poll{LastReply: f.poll(multiregion.Poll{}).Sequence, Orders: []multiregion.Order{{Kind: multiregion.OrderReseed}}})
	if f.failure != nil {
		t.Error(f.failure)
	}
}

func TestNodesAreAnnouncedWhenTheirRoutesChange(t *testing.T) {
	f := newFixture(t)
	for _, step := range []struct {
		name, url string
		announced int
	}{{"m1", "a", 1}, {"m1", "a", 1}, {"renamed", "a", 1}, {"renamed", "b", 2}} {
		f.poll(multiregion.Poll{Nodes: []multiregion.Address{{ID: 1, Name: step.name, PeerURLs: []string{step.url}}}})
		if len(f.listed) != step.announced {
			t.Fatalf("after %+v, the announcements are %+v", step, f.listed)
		}
	}
}

func TestANodeOffersALaterFormatOnlyWhileTheClusterLacksIt(t *testing.T) {
	for recorded, want := range map[wire.Format]wire.Format{wire.Format1: wire.LatestFormat, wire.LatestFormat: 0} {
		f := newFixture(t)
		f.driver.Send(1, channel.Notice, multiregion.Notice{Format: recorded}.Encode())
		f.Run(time.Second)
		if f.readable != want {
			t.Errorf("at format %d the node offers %d, want %d", recorded, f.readable, want)
		}
	}
}

func TestANodeThatIsStoppingSaysSo(t *testing.T) {
	f := newFixture(t)
	if f.node.HandOver() {
		t.Error("the node waits to hand over a region that has no other voter")
	}
	if !f.poll(multiregion.Poll{}).ShuttingDown {
		t.Error("the reply does not say that the node is shutting down")
	}
}
