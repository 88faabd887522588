package placement

import (
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// upgrader has the journal record the latest format that every node has said it
// can read. A node that is down, or has never started, holds that back. What a
// node has said stays true, because no older build opens its data directory.
type upgrader struct {
	record   FormatRecord
	poller   *poller
	executor *executor
}

// handleFormat takes a node's word that it can read a later format than the cluster's. It repeats that after each notice.
func (u *upgrader) handleFormat(from raftimpl.NodeID, payload []byte) {
	r := wire.NewReader(payload)
	readable, l := wire.Format(r.Uint()), u.poller.links[from]
	if r.Finish() != nil || l == nil {
		return
	}
	l.readableFormat = readable
	// A store that is being added is not among the nodes yet, and may be of an older build.
	if u.executor.isAddingStore() {
		return
	}
	u.poller.refresh()
	common := wire.LatestFormat
	var able []raftimpl.NodeID
	for _, n := range u.poller.cluster.Nodes() {
		common = min(common, u.poller.links[n.ID].readableFormat)
		able = append(able, n.ID)
	}
	if common > u.record.Format() {
		u.record.Upgrade(common, able)
	}
}
