package multiregion

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// followFormat has a node speak the cluster's format, and tells the driver if the node can read a later one.
func (n *Node) followFormat(driver raftimpl.NodeID, recorded wire.Format) {
	n.env.Network.SetFormat(recorded)
	if recorded < wire.LatestFormat {
		var w wire.Writer
		w.Uint(uint64(wire.LatestFormat))
		n.env.Network.Send(driver, channel.Format, w)
	}
}

func (d *Driver) handleFormat(from raftimpl.NodeID, payload []byte) {
	r := wire.NewReader(payload)
	if format, n := wire.Format(r.Uint()), d.census.byID[from]; r.Finish() == nil && n != nil {
		n.format = format
		d.upgradeFormat()
	}
}

// upgradeFormat has the journal record the latest format that every node has
// said it can read. A node that is down, or has never started, holds that back.
// What a node has said stays true, because no older build opens its directory.
func (d *Driver) upgradeFormat() {
	if slices.ContainsFunc(d.operations, func(op *operation) bool { return op.state == stateAddingStore }) {
		return
	}
	d.refresh()
	format, nodes := wire.LatestFormat, make([]raftimpl.NodeID, len(d.census.nodes))
	for i, n := range d.census.nodes {
		format, nodes[i] = min(format, n.format), n.ID
	}
	if format > d.journal.Format() {
		d.journal.Upgrade(format, nodes)
	}
}
