// Package simnet is a network between simulated nodes that loses, repeats, delays and reorders messages.
package simnet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
)

// With faults on, one message in reorderOdds ignores its link's order.
const reorderOdds = 20

// Network is a faulty network between the loops of one simloop.Simulator. Its
// exported fields may change at any time.
type Network struct {
	// Loss and Duplication are the odds for each message. While either is
	// above zero, some messages are also reordered.
	Loss, Duplication float64
	// MaxDelay bounds the time that a message takes. A reordered message may take three times as long.
	MaxDelay time.Duration
	// Blocked, if set, is asked once as each message, request or reply is sent.
	// A message that it blocks vanishes silently.
	Blocked func(from, to raftimpl.NodeID, ch channel.ID, payload []byte) bool

	sim         *simloop.Simulator
	rand        *rand.Rand
	nodes       map[raftimpl.NodeID]*node
	lastArrival map[link]time.Time
}

type link struct {
	from, to raftimpl.NodeID
	bulk     bool
}

// New returns a network with no faults and up to 1 ms of delay.
func New(sim *simloop.Simulator, r *rand.Rand) *Network {
	return &Network{
		MaxDelay:    time.Millisecond,
		sim:         sim,
		rand:        r,
		nodes:       map[raftimpl.NodeID]*node{},
		lastArrival: map[link]time.Time{},
	}
}

// Join connects a node, in place of any earlier start of it. Messages that were on their way to the
// earlier one may reach the new one.
func (s *Network) Join(id raftimpl.NodeID, l loop.Loop) peer.Network {
	s.Leave(id)
	n := &node{Endpoint: peer.NewEndpoint(id, l), self: id, net: s}
	s.nodes[id] = n
	return n
}

// Leave disconnects a node, and reports the loss to all the others.
func (s *Network) Leave(id raftimpl.NodeID) {
	if s.nodes[id] == nil {
		return
	}
	delete(s.nodes, id)
	for _, other := range slices.Sorted(maps.Keys(s.nodes)) {
		s.nodes[other].ReportLoss(id)
	}
}

func (s *Network) happens(odds float64) bool { return odds > 0 && s.rand.Float64() < odds }

func (s *Network) drops(from, to raftimpl.NodeID, ch channel.ID, payload []byte) bool {
	return s.Blocked != nil && s.Blocked(from, to, ch, payload) || s.happens(s.Loss)
}

func (s *Network) delay(l link) time.Duration {
	d := time.Duration(s.rand.Int64N(int64(s.MaxDelay) + 1))
	if s.Loss+s.Duplication > 0 && s.rand.IntN(reorderOdds) == 0 {
		return 3 * d
	}
	now := s.sim.Now()
	d = max(d, s.lastArrival[l].Sub(now))
	s.lastArrival[l] = now.Add(d)
	return d
}

func (s *Network) carry(from, to raftimpl.NodeID, ch channel.ID, payload []byte) {
	payload = bytes.Clone(payload)
	s.sim.After(s.delay(link{from, to, ch.IsBulk()}), func() {
		n, sender := s.nodes[to], s.nodes[from]
		if n == nil {
			return
		}
		n.Receive(from, ch, payload)
		if n.Excludes(from) && sender != nil {
			sender.ReportExclusion()
		}
	})
}

type node struct {
	*peer.Endpoint
	self raftimpl.NodeID
	net  *Network
}

func (n *node) joined() bool { return n.net.nodes[n.self] == n }

func (n *node) Send(to raftimpl.NodeID, ch channel.ID, payload []byte) {
	peer.CheckPayload(payload)
	s := n.net
	switch {
	case to == n.self:
		n.Receive(to, ch, payload)
	case !n.joined() || s.drops(n.self, to, ch, payload):
	default:
		s.carry(n.self, to, ch, payload)
		if s.happens(s.Duplication) {
			s.carry(n.self, to, ch, payload)
		}
	}
}

func (n *node) Call(ctx context.Context, to raftimpl.NodeID, ch channel.ID, request []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if to == n.self {
		return n.Answer(ctx, ch, request)
	}
	s := n.net
	server := s.nodes[to]
	if server == nil || server.Excludes(n.self) || !n.joined() || s.drops(n.self, to, ch, request) {
		return nil, fmt.Errorf("calling node %v: %w", to, peer.ErrUnreachable)
	}
	reply, err := server.Answer(ctx, ch, bytes.Clone(request))
	if s.drops(to, n.self, ch, reply) {
		return nil, fmt.Errorf("calling node %v: %w", to, peer.ErrUnreachable)
	}
	if err != nil {
		// Only an error's text crosses a real network.
		return nil, fmt.Errorf("calling node %v: %w", to, errors.New(err.Error()))
	}
	return bytes.Clone(reply), nil
}
