package host

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// A payload on peer.ChannelRaft is the sender's boot ID, then any number of
// messages, each behind its group's ID. With none it is a ping.
const (
	bootBytes = 8
	// fullPayloadBytes is the size beyond which a payload takes no more messages.
	fullPayloadBytes = 256 << 10
)

// nodes batches the messages to other nodes, and tracks which of them live.
// Its time is in ticks, so a stall of this node does not condemn the others.
type nodes struct {
	host *Host
	boot uint64 // random, and never zero
	byID map[raftimpl.NodeID]*node
	all  []*node // byID's values, in an order that a simulation can repeat
}

type node struct {
	id     raftimpl.NodeID
	listed bool // by SetNodes
	alive  bool
	// deadline is the tick at which silence means death.
	deadline int
	since    time.Time // when it came to life, or a connection last broke
	boot     uint64
	spoken   bool // to, since the last heartbeat
	payload  wire.Writer
	// space holds until the tick spaceUntil, unless the node repeats it.
	space      raftimpl.Space
	spaceUntil int
}

// Alive reports whether a node was heard from within an election timeout, or sooner after a connection broke.
func (h *Host) Alive(id raftimpl.NodeID) bool {
	n := h.nodes.byID[id]
	return id == h.config.Self || n != nil && n.alive
}

// AliveFor reports whether a node has been alive, in one run and with no connection broken, for at least d.
func (h *Host) AliveFor(id raftimpl.NodeID, d time.Duration) bool {
	return id == h.config.Self || h.Alive(id) && h.config.Loop.Now().Sub(h.nodes.byID[id].since) >= d
}

// SetNodes names the nodes to ping. They must include all that hold replicas of
// groups that may sleep.
func (h *Host) SetNodes(ids []raftimpl.NodeID) {
	for _, n := range h.nodes.all {
		n.listed = false
	}
	for _, id := range ids {
		if id != h.config.Self {
			h.nodes.get(id).listed = true
		}
	}
}

func (ns *nodes) get(id raftimpl.NodeID) *node {
	n := ns.byID[id]
	if n == nil {
		n = &node{id: id}
		ns.byID[id], ns.all = n, append(ns.all, n)
	}
	return n
}

func (ns *nodes) tick() {
	h := ns.host
	for _, n := range ns.all {
		if n.alive && h.ticks >= n.deadline {
			n.alive = false
			h.tellGroups((*raftimpl.Replica).NodeDown, n.id)
		}
	}
	// Pings go right after the first tick, and so after each heartbeat.
	if h.ticks%heartbeatTicks != 1 {
		return
	}
	ns.all = slices.DeleteFunc(ns.all, func(n *node) bool {
		if n.listed && !n.spoken {
			ns.open(n, 0)
			ns.sendTo(n)
		}
		n.spoken = false
		forget := !n.listed && !n.alive
		if forget {
			delete(ns.byID, n.id)
		}
		return forget
	})
}

// suspect gives a node whose connection broke just the time to reconnect and speak.
// A process that has died closes its connections, so nobody waits out the timeout for it.
func (ns *nodes) suspect(id raftimpl.NodeID) {
	if n := ns.byID[id]; n != nil {
		n.deadline, n.since = min(n.deadline, ns.host.ticks+3*heartbeatTicks/2), ns.host.config.Loop.Now()
	}
}

// hear notes traffic from a node. A zero boot ID means that it carried none.
func (ns *nodes) hear(id raftimpl.NodeID, boot uint64) {
	h, n := ns.host, ns.get(id)
	restarted := boot != 0 && n.boot != 0 && boot != n.boot
	back := restarted || !n.alive
	n.alive, n.deadline = true, h.ticks+h.core.ElectionTicks
	if boot != 0 {
		n.boot = boot
	}
	if restarted {
		h.tellGroups((*raftimpl.Replica).NodeDown, id)
	}
	if back {
		n.since = h.config.Loop.Now()
		h.tellGroups((*raftimpl.Replica).NodeUp, id)
	}
}

func (h *Host) tellGroups(news func(*raftimpl.Replica, raftimpl.NodeID), node raftimpl.NodeID) {
	for _, id := range slices.Sorted(maps.Keys(h.groups)) {
		g := h.groups[id]
		news(g.replica, node)
		if !g.replica.Asleep() {
			g.touch()
		}
	}
}

func (ns *nodes) enqueue(group raftimpl.GroupID, m *raftimpl.Message) {
	if m.To.Node != 0 {
		ns.enqueueTo(ns.get(m.To.Node), group, m)
		return
	}
	for _, n := range ns.all {
		if n.alive {
			ns.enqueueTo(n, group, m)
		}
	}
}

func (ns *nodes) enqueueTo(n *node, group raftimpl.GroupID, m *raftimpl.Message) {
	if ns.host.drops(group, n.id) {
		return
	}
	ns.open(n, binary.MaxVarintLen64+m.Size())
	n.payload.Uint(uint64(group))
	m.Encode(&n.payload)
	if len(n.payload) >= fullPayloadBytes {
		ns.sendTo(n)
	}
}

// open makes sure that n has a payload with room for size more bytes.
func (ns *nodes) open(n *node, size int) {
	if n.payload == nil {
		n.payload = binary.LittleEndian.AppendUint64(make([]byte, 0, bootBytes+size), ns.boot)
	}
	n.payload = slices.Grow(n.payload, size)
}

func (ns *nodes) sendTo(n *node) {
	ns.host.config.Network.Send(n.id, channel.Raft, n.payload)
	n.payload, n.spoken = nil, true
}

func (ns *nodes) flush() {
	for _, n := range ns.all {
		if n.payload != nil {
			ns.sendTo(n)
		}
	}
}

func (h *Host) receive(from raftimpl.NodeID, payload []byte) {
	if len(payload) < bootBytes {
		h.reportMalformed(from)
		return
	}
	h.nodes.hear(from, binary.LittleEndian.Uint64(payload))
	now := h.config.Loop.Now()
	for r := wire.NewReader(payload[bootBytes:]); r.More(); {
		group := raftimpl.GroupID(r.Uint())
		m := raftimpl.DecodeMessage(r, from, h.config.Self)
		if r.Failed() {
			h.reportMalformed(from)
			return
		}
		if m.Size() < len(payload)/2 {
			m.Detach()
		}
		if g := h.addressee(group, &m); g != nil {
			g.step(m, now)
		}
	}
}

func (h *Host) addressee(group raftimpl.GroupID, m *raftimpl.Message) *Group {
	g := h.groups[group]
	if (g == nil || g.id.Serial < m.To.Serial) && m.Summons() && h.onUnknown != nil {
		h.onUnknown(group, m.To.Serial)
		g = h.groups[group]
	}
	if g == nil || g.id.Serial != m.To.Serial && !m.ForAnySerial() {
		return nil
	}
	return g
}

func (h *Host) reportMalformed(from raftimpl.NodeID) {
	h.config.Logger.Warn("dropped a malformed Raft message; check that all nodes run compatible versions", "from", from)
}
