package host

import (
	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// A payload on channel.Space is one byte, a raftimpl.Space. A node sends it whenever that changes,
// and with each heartbeat while it is not ample. The others forget it after an election timeout, so
// a node that has room need send nothing.

// Space returns what a node, which may be this one, last said of its disk.
func (h *Host) Space(id raftimpl.NodeID) raftimpl.Space {
	if id == h.config.Self {
		return h.space
	}
	if n := h.nodes.byID[id]; n != nil {
		return n.space
	}
	return raftimpl.SpaceAmple
}

// SetSpace tells this node's replicas, and the other nodes, how its disk stands.
func (h *Host) SetSpace(s raftimpl.Space) {
	if s == h.space {
		return
	}
	h.space = s
	h.announceSpace()
	// Leaders on this node may now have to transfer their leadership, and followers may have to campaign again.
	h.tellGroups(func(r *raftimpl.Replica, _ raftimpl.NodeID) { r.Wake() }, h.config.Self)
	h.onSpace()
}

// OnSpace sets the function that is called whenever any node's Space has changed.
func (h *Host) OnSpace(step func()) { h.onSpace = step }

func (h *Host) announceSpace() {
	for _, n := range h.nodes.all {
		if n.listed {
			h.config.Network.Send(n.id, channel.Space, []byte{byte(h.space)})
		}
	}
}

func (h *Host) receiveSpace(from raftimpl.NodeID, payload []byte) {
	if len(payload) != 1 || raftimpl.Space(payload[0]) > raftimpl.SpaceCatchingUp {
		h.reportMalformed(from)
		return
	}
	n := h.nodes.get(from)
	n.spaceUntil = h.ticks + h.core.ElectionTicks
	h.noteSpace(n, raftimpl.Space(payload[0]))
}

func (h *Host) tickSpace() {
	if h.space != raftimpl.SpaceAmple && h.ticks%heartbeatTicks == 1 {
		h.announceSpace()
	}
	for _, n := range h.nodes.all {
		if h.ticks >= n.spaceUntil {
			h.noteSpace(n, raftimpl.SpaceAmple)
		}
	}
}

func (h *Host) noteSpace(n *node, s raftimpl.Space) {
	if s == n.space {
		return
	}
	n.space = s
	// A leader may now have entries to send to that node, or may be able to transfer its leadership there.
	h.tellGroups((*raftimpl.Replica).NodeUp, n.id)
	h.onSpace()
}
