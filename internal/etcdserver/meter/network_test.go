package meter

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
	"github.com/hmetcd/hmetcd/internal/sim/simnet"
)

// pair is the metered networks of the nodes 1 and 2.
type pair struct {
	sim      *simloop.Simulator
	net      *simnet.Network
	one, two *Network
}

func newPair() pair {
	random := rand.New(rand.NewPCG(1, 0))
	sim := simloop.New(random)
	net := simnet.New(sim, random)
	net.MaxDelay = 0
	return pair{sim, net, NewNetwork(net.Join(1, sim.NewLoop())), NewNetwork(net.Join(2, sim.NewLoop()))}
}

func TestTrafficIsCountedForEachNode(t *testing.T) {
	p := newPair()
	var got []byte
	p.two.Handle(channel.Hint, func(_ raftimpl.NodeID, payload []byte) { got = payload })
	p.two.Serve(channel.Hash, func(context.Context, []byte) ([]byte, error) { return make([]byte, 100), nil })
	p.one.Send(2, channel.Hint, []byte("x"))
	reply, err := p.one.Call(t.Context(), 2, channel.Hash, make([]byte, 10))
	must(t, err)
	p.sim.Run(time.Second)
	p.net.Leave(2)
	p.sim.Run(time.Second)
	if string(got) != "x" || len(reply) != 100 {
		t.Errorf("passed on the message %q and a reply of %d bytes", got, len(reply))
	}
	for name, test := range map[string]struct {
		traffic *Traffic
		want    [3]uint64
	}{
		"the sender":             {p.one.Traffic()[2], [3]uint64{11, 100, 1}},
		"the message's receiver": {p.two.Traffic()[1], [3]uint64{0, 1, 0}},
		"the call's receiver":    {p.two.Traffic()[unknownCaller], [3]uint64{100, 10, 0}},
	} {
		if got := [3]uint64{test.traffic.SentBytes.Load(), test.traffic.ReceivedBytes.Load(), test.traffic.Losses.Load()}; got != test.want {
			t.Errorf("%s: got %v bytes sent, bytes received and losses, want %v", name, got, test.want)
		}
	}
}

func TestOnlyTheAnswerToTheLatestPingIsTimed(t *testing.T) {
	for delay, want := range map[time.Duration]uint64{2 * time.Second: 2, pingInterval + time.Second: 0} {
		p := newPair()
		p.one.StartPings(p.sim.NewLoop(), func() []raftimpl.NodeID { return []raftimpl.NodeID{2} })
		p.two.StartPings(p.sim.NewLoop(), func() []raftimpl.NodeID { return nil })
		// Each answer is held back for the delay.
		releasing := false
		p.net.Blocked = func(from, to raftimpl.NodeID, ch channel.ID, payload []byte) bool {
			if from == 1 || releasing {
				return false
			}
			p.sim.After(delay, func() {
				releasing = true
				p.two.Send(to, ch, payload)
				releasing = false
			})
			return true
		}
		p.two.Send(1, channel.Ping, nil)
		p.sim.Run(3 * pingInterval)
		if got := read(t, p.one.Traffic()[2].RoundTrips); got.GetSampleCount() != want || got.GetSampleSum() != float64(want)*delay.Seconds() {
			t.Errorf("with answers that take %v: timed %d round trips, of %v s in all", delay, got.GetSampleCount(), got.GetSampleSum())
		}
	}
}
