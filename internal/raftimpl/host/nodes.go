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

// A payload on channel.Raft is the sender's boot ID, and then any number of messages, each after its
// group's ID. A payload with no message is a ping.
const (
	bootBytes = 8
	// fullPayloadBytes is the size beyond which a payload takes no more messages.
	fullPayloadBytes = 256 << 10
)

// nodes batches the messages to other nodes, and tracks which of them are alive. It measures time in
// ticks, which stop while this node is stalled, so a stall here does not make the others look dead.
type nodes struct {
	host *Host
	// boot is this process's boot ID. It is random and never zero, so others notice even a quick restart.
	boot uint64
	byID map[raftimpl.NodeID]*node
	all  []*node // byID's values, in an order that a simulation can repeat
}

// node is what the host knows of one other node.
type node struct {
	id raftimpl.NodeID
	// listed says that SetNodes named the node, so it is pinged.
	listed bool
	alive  bool
	// deadline is the tick at which the node counts as dead, unless it is heard from before.
	deadline int
	// since is when the node was found alive or restarted, or when a connection with it last broke.
	since time.Time
	boot  uint64
	// sentTo says that a payload went to the node since the last heartbeat, so it needs no ping.
	sentTo bool
	// payload collects the messages for the node until the next flush.
	payload wire.Writer
	// space is what the node last said of its disk. It lapses at the tick spaceUntil, unless the node repeats it.
	space      raftimpl.Space
	spaceUntil int
}

// Alive reports whether a node has been heard from within an election timeout. After a connection
// with it has broken, it has only a heartbeat and a half to be heard again.
func (h *Host) Alive(id raftimpl.NodeID) bool {
	n := h.nodes.byID[id]
	return id == h.config.Self || n != nil && n.alive
}

// AliveFor reports whether a node has been alive for at least d, with no restart and no broken connection.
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
		ns.byID[id] = n
		ns.all = append(ns.all, n)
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
	// Pings go out at the very first tick, and then once in each heartbeat.
	if h.ticks%heartbeatTicks != 1 {
		return
	}
	ns.all = slices.DeleteFunc(ns.all, func(n *node) bool {
		if n.listed && !n.sentTo {
			ns.open(n, 0)
			ns.sendTo(n)
		}
		n.sentTo = false
		forget := !n.listed && !n.alive
		if forget {
			delete(ns.byID, n.id)
		}
		return forget
	})
}

// connectionBroke shortens a node's deadline to the time that it needs to reconnect and send
// something. The connections of a process close when it dies, so nobody has to wait an election
// timeout to learn of that.
func (ns *nodes) connectionBroke(id raftimpl.NodeID) {
	if n := ns.byID[id]; n != nil {
		n.deadline = min(n.deadline, ns.host.ticks+3*heartbeatTicks/2)
		n.since = ns.host.config.Loop.Now()
	}
}

// heardFrom notes that a node has sent something, and tells the groups if it is back or has
// restarted. boot is zero if the payload carried no boot ID.
func (ns *nodes) heardFrom(id raftimpl.NodeID, boot uint64) {
	h, n := ns.host, ns.get(id)
	restarted := boot != 0 && n.boot != 0 && boot != n.boot
	back := restarted || !n.alive
	n.alive = true
	n.deadline = h.ticks + h.core.ElectionTicks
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

// tellGroups calls news on every replica, in an order that a simulation can repeat.
func (h *Host) tellGroups(news func(*raftimpl.Replica, raftimpl.NodeID), node raftimpl.NodeID) {
	for _, id := range slices.Sorted(maps.Keys(h.groups)) {
		g := h.groups[id]
		news(g.replica, node)
		if !g.replica.Asleep() {
			g.markChanged()
		}
	}
}

// enqueue adds a message to the payload for its node or, if it names none, to those for all live nodes.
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
	n.payload = nil
	n.sentTo = true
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
	h.nodes.heardFrom(from, binary.LittleEndian.Uint64(payload))
	now := h.config.Loop.Now()
	for r := wire.NewReader(payload[bootBytes:]); r.More(); {
		group := raftimpl.GroupID(r.Uint())
		m := raftimpl.DecodeMessage(r, from, h.config.Self)
		if r.Failed() {
			h.reportMalformed(from)
			return
		}
		// A small entry in the log must not keep a large payload in memory.
		if m.Size() < len(payload)/2 {
			m.Detach()
		}
		if g := h.addressee(group, &m); g != nil {
			g.step(m, now)
		}
	}
}

// addressee returns the running replica that m is for, or nil. It first lets the node start one that
// a leader or candidate expects here.
func (h *Host) addressee(group raftimpl.GroupID, m *raftimpl.Message) *Group {
	g := h.groups[group]
	if (g == nil || g.id.Serial < m.To.Serial) && m.IsFromLeaderOrCandidate() && h.onUnknown != nil {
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
