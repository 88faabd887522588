package meter

import (
	"bytes"
	"context"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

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
	SentBytes, ReceivedBytes atomic.Uint64
	// Losses counts the times that a connection broke or messages were dropped.
	Losses     atomic.Uint64
	RoundTrips prometheus.Histogram
}

// Network is a peer.Network that counts its traffic. It can also time pings, which travel the way of Raft's messages.
type Network struct {
	peer.Network
	nodes sync.Map // of *Traffic, by raftimpl.NodeID
}

// NewNetwork is called before the loop runs.
func NewNetwork(inner peer.Network) *Network {
	n := &Network{Network: inner}
	n.OnLoss(func(node raftimpl.NodeID) { n.with(node).Losses.Add(1) })
	return n
}

func (n *Network) with(node raftimpl.NodeID) *Traffic {
	t, ok := n.nodes.Load(node)
	if !ok {
		roundTrips := newHistogram("etcd_network_peer_round_trip_time_seconds", "Round trips to a member, by the way that Raft's messages take.",
			firstRoundTripBound, prometheus.Labels{"To": node.String()})
		t, _ = n.nodes.LoadOrStore(node, &Traffic{RoundTrips: roundTrips})
	}
	return t.(*Traffic)
}

// Traffic returns the traffic with each node. The calls that this node has answered are under zero.
func (n *Network) Traffic() map[raftimpl.NodeID]*Traffic {
	all := map[raftimpl.NodeID]*Traffic{}
	for node, t := range n.nodes.Range {
		all[node.(raftimpl.NodeID)] = t.(*Traffic)
	}
	return all
}

// Send implements peer.Network.
func (n *Network) Send(to raftimpl.NodeID, ch channel.ID, payload []byte) {
	n.with(to).SentBytes.Add(uint64(len(payload)))
	n.Network.Send(to, ch, payload)
}

// Handle implements peer.Network.
func (n *Network) Handle(ch channel.ID, step func(raftimpl.NodeID, []byte)) {
	n.Network.Handle(ch, func(from raftimpl.NodeID, payload []byte) {
		n.with(from).ReceivedBytes.Add(uint64(len(payload)))
		step(from, payload)
	})
}

// Call implements peer.Network.
func (n *Network) Call(ctx context.Context, to raftimpl.NodeID, ch channel.ID, request []byte) ([]byte, error) {
	t := n.with(to)
	t.SentBytes.Add(uint64(len(request)))
	reply, err := n.Network.Call(ctx, to, ch, request)
	t.ReceivedBytes.Add(uint64(len(reply)))
	return reply, err
}

// Serve implements peer.Network.
func (n *Network) Serve(ch channel.ID, answer func(context.Context, []byte) ([]byte, error)) {
	n.Network.Serve(ch, func(ctx context.Context, request []byte) ([]byte, error) {
		t := n.with(unknownCaller)
		t.ReceivedBytes.Add(uint64(len(request)))
		reply, err := answer(ctx, request)
		t.SentBytes.Add(uint64(len(reply)))
		return reply, err
	})
}

// StartPings answers other members' pings, and pings the members that others returns.
// It is called before the loop runs.
func (n *Network) StartPings(l loop.Loop, others func() []raftimpl.NodeID) {
	// Only an answer to the latest ping counts, and echo is what that looks like.
	var sentAt time.Time
	var echo []byte
	n.Handle(channel.Ping, func(from raftimpl.NodeID, payload []byte) {
		if len(payload) > 0 && payload[0] == pingAsks {
			n.Send(from, channel.Ping, append([]byte{pingAnswers}, payload[1:]...))
		} else if echo != nil && bytes.Equal(payload, echo) {
			n.with(from).RoundTrips.Observe(l.Now().Sub(sentAt).Seconds())
		}
	})
	loop.Every(l, pingInterval, func() {
		sentAt = l.Now()
		ping := binary.AppendVarint([]byte{pingAsks}, sentAt.UnixNano())
		echo = append([]byte{pingAnswers}, ping[1:]...)
		for _, id := range others() {
			n.Send(id, channel.Ping, ping)
		}
	})
}
