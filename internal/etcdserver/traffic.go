package etcdserver

import (
	"bytes"
	"context"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

const (
	// A payload on channel.Ping is pingAsks and some bytes, or pingAnswers and the same bytes.
	pingAsks, pingAnswers byte = 0, 1
	pingInterval               = 5 * time.Second

	// unknownCaller stands for whoever made a call, which a Network does not say.
	unknownCaller raftimpl.NodeID = 0
)

// Traffic is what has passed between this node and one other, without gRPC's framing.
type Traffic struct {
	SentBytes, ReceivedBytes uint64
	// Losses counts the times that a connection broke or messages were dropped.
	Losses     uint64
	RoundTrips Latencies
}

type trafficMeter struct {
	sent, received, losses atomic.Uint64
	roundTrips             stopwatch
}

// meteredNetwork counts a Network's traffic, and times pings that travel with Raft's messages.
type meteredNetwork struct {
	peer.Network
	nodes sync.Map // of *trafficMeter, by raftimpl.NodeID
}

func newMeteredNetwork(inner peer.Network) *meteredNetwork {
	n := &meteredNetwork{Network: inner}
	n.OnLoss(func(node raftimpl.NodeID) { n.meter(node).losses.Add(1) })
	return n
}

func (n *meteredNetwork) meter(node raftimpl.NodeID) *trafficMeter {
	m, ok := n.nodes.Load(node)
	if !ok {
		m, _ = n.nodes.LoadOrStore(node, &trafficMeter{roundTrips: stopwatch{first: firstRoundTripBound}})
	}
	return m.(*trafficMeter)
}

func (n *meteredNetwork) read() map[raftimpl.NodeID]Traffic {
	all := map[raftimpl.NodeID]Traffic{}
	for node, meter := range n.nodes.Range {
		m := meter.(*trafficMeter)
		all[node.(raftimpl.NodeID)] = Traffic{m.sent.Load(), m.received.Load(), m.losses.Load(), m.roundTrips.read()}
	}
	return all
}

func (n *meteredNetwork) Send(to raftimpl.NodeID, ch channel.ID, payload []byte) {
	n.meter(to).sent.Add(uint64(len(payload)))
	n.Network.Send(to, ch, payload)
}

func (n *meteredNetwork) Handle(ch channel.ID, step func(raftimpl.NodeID, []byte)) {
	n.Network.Handle(ch, func(from raftimpl.NodeID, payload []byte) {
		n.meter(from).received.Add(uint64(len(payload)))
		step(from, payload)
	})
}

func (n *meteredNetwork) Call(ctx context.Context, to raftimpl.NodeID, ch channel.ID, request []byte) ([]byte, error) {
	m := n.meter(to)
	m.sent.Add(uint64(len(request)))
	reply, err := n.Network.Call(ctx, to, ch, request)
	m.received.Add(uint64(len(reply)))
	return reply, err
}

func (n *meteredNetwork) Serve(ch channel.ID, answer func(context.Context, []byte) ([]byte, error)) {
	n.Network.Serve(ch, func(ctx context.Context, request []byte) ([]byte, error) {
		m := n.meter(unknownCaller)
		m.received.Add(uint64(len(request)))
		reply, err := answer(ctx, request)
		m.sent.Add(uint64(len(reply)))
		return reply, err
	})
}

// startPings has a member ping the others. It is called before the loop runs.
func (m *Member) startPings() {
	n := m.meters.peers
	var sentAt time.Time
	var echo []byte
	n.Handle(channel.Ping, func(from raftimpl.NodeID, payload []byte) {
		if len(payload) > 0 && payload[0] == pingAsks {
			n.Send(from, channel.Ping, append([]byte{pingAnswers}, payload[1:]...))
		} else if echo != nil && bytes.Equal(payload, echo) {
			n.meter(from).roundTrips.since(sentAt)
		}
	})
	loop.Every(m.loop, pingInterval, func() {
		sentAt = time.Now()
		ping := binary.AppendVarint([]byte{pingAsks}, sentAt.UnixNano())
		echo = append([]byte{pingAnswers}, ping[1:]...)
		for _, other := range m.access.journal.View().Members {
			if other.ID != m.env.Self {
				n.Send(other.ID, channel.Ping, ping)
			}
		}
	})
}
