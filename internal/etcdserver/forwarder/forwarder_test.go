package forwarder

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
	"github.com/hmetcd/hmetcd/internal/sim/simnet"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// rig is the forwarder of member 1, with members 2 and 3, which only note what they get.
type rig struct {
	*Forwarder
	sim      *simloop.Simulator
	peers    map[raftimpl.NodeID]peer.Network
	received map[raftimpl.NodeID][]Request
	messages int
	// outcomes has the outcomes of the writes, in the order in which they ended.
	outcomes []journal.Outcome
}

var self = journal.Sender{Member: 1, Boot: 7}

func newRig(t *testing.T) *rig {
	r := rand.New(rand.NewPCG(1, 0))
	g := &rig{sim: simloop.New(r), peers: map[raftimpl.NodeID]peer.Network{}, received: map[raftimpl.NodeID][]Request{}}
	net := simnet.New(g.sim, r)
	for _, id := range []raftimpl.NodeID{2, 3} {
		g.peers[id] = net.Join(id, g.sim.NewLoop())
		g.peers[id].Handle(channel.Requests, func(_ raftimpl.NodeID, payload []byte) {
			g.messages++
			for r := wire.NewReader(payload); r.More(); {
				req, ok := DecodeRequest(r, noneKnown)
				expect.Equal(t, "a forwarded request is well formed", ok, true)
				g.received[id] = append(g.received[id], req)
			}
		})
	}
	l := g.sim.NewLoop()
	g.Forwarder = New(Config{
		Sender: self, Loop: l, Network: net.Join(1, l), ElectionTimeout: time.Second,
		Local: func(req Request) { g.received[1] = append(g.received[1], req) },
	})
	return g
}

func (g *rig) submit(body proto.Message) *Write {
	w := &Write{Body: body, Size: proto.Size(body), Deadline: g.sim.Now().Add(10 * time.Second)}
	w.Done = func(o journal.Outcome, _ *journal.View) { g.outcomes = append(g.outcomes, o) }
	g.Submit(w)
	return w
}

// sequences lets messages arrive, and lists the sequence numbers that a member has received.
func (g *rig) sequences(id raftimpl.NodeID) string {
	g.sim.Run(10 * time.Millisecond)
	var all []journal.Sequence
	for _, req := range g.received[id] {
		all = append(all, req.ID.Sequence)
	}
	return fmt.Sprint(all)
}

func record(from journal.Sender, n journal.Sequence, ttl int64) journal.Record {
	return journal.Record{Request: journal.RequestID{Sender: from, Sequence: n}, OldestPending: 1, Outcome: journal.Outcome{TTL: ttl}}
}

func TestWaitingWritesFollowTheLeaderUnderTheSameIDs(t *testing.T) {
	g := newRig(t)
	g.submit(put("a", "", 0))
	g.submit(put("b", "", 0))
	expect.Equal(t, "sent with no leader", g.sequences(2), "[]")

	g.SetLeader(2, 2)
	expect.Equal(t, "sent to the first leader", g.sequences(2), "[1 2]")
	expect.Equal(t, "messages", g.messages, 1)

	g.peers[2].Send(1, channel.Hint, Hint{Term: 1, Leader: 3}.Encode())
	g.peers[2].Send(1, channel.Hint, Hint{Term: 3}.Encode())
	expect.Equal(t, "sent after a stale hint and an empty one", g.sequences(3), "[]")
	g.peers[2].Send(1, channel.Hint, Hint{Term: 3, Leader: 3}.Encode())
	expect.Equal(t, "sent after a hint", g.sequences(3), "[1 2]")

	g.SetLeader(4, 1)
	expect.Equal(t, "passed to this member's own sequencer", g.sequences(1), "[1 2]")
}

func TestAWriteEndsOnceWithItsOwnRecord(t *testing.T) {
	g := newRig(t)
	g.SetLeader(1, 1)
	first := g.submit(put("a", "", 0))
	g.submit(put("b", "", 0))
	earlierRun, otherMember := journal.Sender{Member: 1, Boot: 6}, journal.Sender{Member: 2, Boot: 7}
	g.Applied(&journal.View{}, []journal.Record{record(earlierRun, 1, 9), record(otherMember, 1, 9), record(self, 2, 20), record(self, 2, 9)})
	g.submit(put("c", "", 0))
	expect.Equal(t, "OldestPending while the first write waits", g.received[1][2].OldestPending, 1)

	// A snapshot skips the first write's record.
	state := journal.NewState()
	state.Apply(new(record(self, 1, 10)))
	g.Loaded(&journal.View{}, &state.Dedup)
	g.Abandon(first)
	g.submit(put("d", "", 0))
	expect.Equal(t, "OldestPending afterwards", g.received[1][3].OldestPending, 3)
	expect.Equal(t, "outcomes", fmt.Sprint(g.outcomes), fmt.Sprint([]journal.Outcome{{TTL: 20}, {TTL: 10}}))
	expect.Equal(t, "waiting and failed", fmt.Sprint(g.Totals()), "2 0")
}

func TestAnUnansweredWriteIsResentLessAndLessOftenUntilItsDeadline(t *testing.T) {
	g := newRig(t)
	g.SetLeader(1, 2)
	g.submit(put("a", "", 0))
	// The pauses are 0.5 s, 1 s and then 2 s, each rounded up to a tick.
	for _, step := range []struct {
		pass  time.Duration
		sends int
	}{{450 * time.Millisecond, 1}, {300 * time.Millisecond, 2}, {700 * time.Millisecond, 2}, {400 * time.Millisecond, 3}, {8 * time.Second, 6}} {
		g.sim.Run(step.pass)
		expect.Equal(t, "sends", len(g.received[2]), step.sends)
	}
	expect.Equal(t, "writes that ended before the deadline", len(g.outcomes), 0)
	g.sim.Run(time.Second)
	expect.Equal(t, "the write timed out", errors.Is(g.outcomes[0].Err, ErrTimeout), true)
	expect.Equal(t, "waiting and failed", fmt.Sprint(g.Totals()), "0 1")
}

func TestABrokenConnectionToTheLeaderHurriesTheResend(t *testing.T) {
	g := newRig(t)
	g.SetLeader(1, 2)
	g.submit(put("a", "", 0))
	g.handleLoss(3)
	g.sim.Run(2 * resendTick)
	expect.Equal(t, "sent after a loss elsewhere", g.sequences(2), "[1]")
	g.handleLoss(2)
	g.sim.Run(resendTick)
	expect.Equal(t, "sent after a loss to the leader", g.sequences(2), "[1 1]")
}

func TestAFloodOfWritesLeavesRoomForRenewals(t *testing.T) {
	g, write := newRig(t), put("a", "", 0)
	for range maxWaiting + 1 {
		g.submit(write)
	}
	expect.Equal(t, "refused writes", len(g.outcomes), 1)
	expect.Equal(t, "the refusal", errors.Is(g.outcomes[0].Err, journal.ErrTooManyRequests), true)
	for range reservedForRenewals + 1 {
		g.submit(&pb.LeaseKeepAliveRequest{ID: 1})
	}
	expect.Equal(t, "waiting and failed", fmt.Sprint(g.Totals()), fmt.Sprint(maxWaiting+reservedForRenewals, 2))
}
