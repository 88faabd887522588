package simnet

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
)

const (
	small channel.ID = 8
	echo  channel.ID = 8
)

type simulatedPeer struct {
	peer.Network
	got    []byte
	losses []raftimpl.NodeID
	served int
}

func newSimulation(seed uint64) *Network {
	r := rand.New(rand.NewPCG(seed, 0))
	return New(simloop.New(r), r)
}

func join(s *Network, id raftimpl.NodeID) *simulatedPeer {
	p := &simulatedPeer{Network: s.Join(id, s.sim.NewLoop())}
	p.Handle(small, func(_ raftimpl.NodeID, payload []byte) { p.got = append(p.got, payload...) })
	p.OnLoss(func(id raftimpl.NodeID) { p.losses = append(p.losses, id) })
	p.Serve(echo, func(_ context.Context, request []byte) ([]byte, error) {
		p.served++
		return request, nil
	})
	return p
}

func TestSimulatedFaults(t *testing.T) {
	const count = 250
	run := func(seed uint64, loss, duplication float64) []byte {
		s := newSimulation(seed)
		s.Loss, s.Duplication, s.MaxDelay = loss, duplication, 10*time.Millisecond
		a, b := join(s, 1), join(s, 2)
		for i := range byte(count) {
			a.Send(2, small, []byte{i})
			s.sim.Run(time.Millisecond)
		}
		s.sim.Run(3 * s.MaxDelay)
		return b.got
	}
	if got := run(1, 0, 0); len(got) != count || !slices.IsSorted(got) {
		t.Errorf("without faults: %v", got)
	}
	if got := run(1, 0.2, 0); len(got) >= count || len(got) < count/2 || slices.IsSorted(got) {
		t.Errorf("with loss: %v", got)
	}
	if got := run(1, 0, 0.2); len(got) <= count {
		t.Errorf("with duplication: %v", got)
	}
	if first := run(1, 0.2, 0.2); !slices.Equal(first, run(1, 0.2, 0.2)) || slices.Equal(first, run(2, 0.2, 0.2)) {
		t.Error("the seed does not decide the run")
	}
}

func TestSimulatedBlocking(t *testing.T) {
	s := newSimulation(1)
	a, b := join(s, 1), join(s, 2)
	s.Blocked = func(from, _ raftimpl.NodeID, _ channel.ID, _ []byte) bool { return from == 2 }
	a.Send(2, small, []byte("a"))
	b.Send(1, small, []byte("b"))
	b.Send(2, small, []byte("self,"))
	s.sim.Run(time.Second)
	if string(a.got) != "" || string(b.got) != "self,a" {
		t.Errorf("got %q and %q", a.got, b.got)
	}
	_, lostReply := a.Call(t.Context(), 2, echo, nil)
	_, lostRequest := b.Call(t.Context(), 1, echo, nil)
	if !errors.Is(lostReply, peer.ErrUnreachable) || !errors.Is(lostRequest, peer.ErrUnreachable) || a.served != 0 || b.served != 1 {
		t.Errorf("calls: %v, %v; served %d and %d", lostReply, lostRequest, a.served, b.served)
	}
}

func TestSimulatedRestart(t *testing.T) {
	s := newSimulation(1)
	a, old := join(s, 1), join(s, 2)
	s.Leave(2)
	if _, err := a.Call(t.Context(), 2, echo, nil); !errors.Is(err, peer.ErrUnreachable) {
		t.Errorf("calling a node that left: %v", err)
	}
	b := join(s, 2)
	old.Send(1, small, []byte("ghost"))
	a.Send(2, small, []byte("hi"))
	s.sim.Run(time.Second)
	if len(a.got)+len(old.got) > 0 || string(b.got) != "hi" || !slices.Equal(a.losses, []raftimpl.NodeID{2}) {
		t.Errorf("got %q, %q and %q; losses %v", a.got, old.got, b.got, a.losses)
	}
	if reply, err := a.Call(t.Context(), 2, echo, []byte("x")); err != nil || string(reply) != "x" {
		t.Errorf("got %q, %v", reply, err)
	}
}
