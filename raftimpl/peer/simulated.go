package peer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/raftimpl"
	"github.com/hmetcd/hmetcd/raftimpl/loop"
)

// With faults on, one message in reorderOdds ignores its link's order.
const reorderOdds = 20

// Simulated is a faulty network between the loops of one loop.Simulator. Its
// exported fields may change at any time.
type Simulated struct {
	// Loss and Duplication are the odds for each message. While either is
	// above zero, some messages are also reordered.
	Loss, Duplication float64
	// MaxDelay bounds the time that a message takes, or a third of the time
	// that a reordered one does.
	MaxDelay time.Duration
	// Blocked, if set, is asked once as each message, request or reply is sent.
	// A message that it blocks vanishes silently.
	Blocked func(from, to raftimpl.NodeID, ch Channel, payload []byte) bool

	sim         *loop.Simulator
	rand        *rand.Rand
	nodes       map[raftimpl.NodeID]*simulatedNode
	lastArrival map[simulatedLink]time.Time
}

type simulatedLink struct {
	from, to raftimpl.NodeID
	bulk     bool
}

// NewSimulated returns a network with no faults and up to 1 ms of delay.
func NewSimulated(sim *loop.Simulator, r *rand.Rand) *Simulated {
	return &Simulated{
		MaxDelay:    time.Millisecond,
		sim:         sim,
		rand:        r,
		nodes:       map[raftimpl.NodeID]*simulatedNode{},
		lastArrival: map[simulatedLink]time.Time{},
	}
}

// Join connects a node, in place of its earlier run. Messages that were on
// their way to that run may reach this one.
func (s *Simulated) Join(id raftimpl.NodeID, l loop.Loop) Network {
	s.Leave(id)
	n := &simulatedNode{endpoint: endpoint{self: id, loop: l}, net: s}
	s.nodes[id] = n
	return n
}

// Leave disconnects a node, which the others notice.
func (s *Simulated) Leave(id raftimpl.NodeID) {
	if s.nodes[id] == nil {
		return
	}
	delete(s.nodes, id)
	for _, other := range slices.Sorted(maps.Keys(s.nodes)) {
		s.nodes[other].reportLoss(id)
	}
}

func (s *Simulated) happens(odds float64) bool { return odds > 0 && s.rand.Float64() < odds }

func (s *Simulated) drops(from, to raftimpl.NodeID, ch Channel, payload []byte) bool {
	return s.Blocked != nil && s.Blocked(from, to, ch, payload) || s.happens(s.Loss)
}

func (s *Simulated) delay(link simulatedLink) time.Duration {
	d := time.Duration(s.rand.Int64N(int64(s.MaxDelay) + 1))
	if s.Loss+s.Duplication > 0 && s.rand.IntN(reorderOdds) == 0 {
		return 3 * d
	}
	now := s.sim.Now()
	d = max(d, s.lastArrival[link].Sub(now))
	s.lastArrival[link] = now.Add(d)
	return d
}

func (s *Simulated) carry(from, to raftimpl.NodeID, ch Channel, payload []byte) {
	payload = bytes.Clone(payload)
	s.sim.After(s.delay(simulatedLink{from, to, ch.isBulk()}), func() {
		n, sender := s.nodes[to], s.nodes[from]
		if n == nil {
			return
		}
		n.post(from, ch, payload)
		if n.excludes(from) && sender != nil {
			sender.reportExclusion()
		}
	})
}

type simulatedNode struct {
	endpoint
	net *Simulated
}

func (n *simulatedNode) joined() bool { return n.net.nodes[n.self] == n }

func (n *simulatedNode) Send(to raftimpl.NodeID, ch Channel, payload []byte) {
	checkPayload(payload)
	s := n.net
	switch {
	case to == n.self:
		n.post(to, ch, payload)
	case !n.joined() || s.drops(n.self, to, ch, payload):
	default:
		s.carry(n.self, to, ch, payload)
		if s.happens(s.Duplication) {
			s.carry(n.self, to, ch, payload)
		}
	}
}

func (n *simulatedNode) Call(ctx context.Context, to raftimpl.NodeID, ch Channel, request []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if to == n.self {
		return n.answer(ctx, ch, request)
	}
	s := n.net
	server := s.nodes[to]
	if server == nil || server.excludes(n.self) || !n.joined() || s.drops(n.self, to, ch, request) {
		return nil, fmt.Errorf("calling node %v: %w", to, errUnreachable)
	}
	reply, err := server.answer(ctx, ch, bytes.Clone(request))
	if s.drops(to, n.self, ch, reply) {
		return nil, fmt.Errorf("calling node %v: %w", to, errUnreachable)
	}
	if err != nil {
		// Only an error's text crosses a real network.
		return nil, fmt.Errorf("calling node %v: %w", to, errors.New(err.Error()))
	}
	return bytes.Clone(reply), nil
}
