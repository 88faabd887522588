package etcdserver

import (
	"context"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/meter"
	"github.com/hmetcd/hmetcd/internal/etcdserver/node"
	"github.com/hmetcd/hmetcd/internal/etcdserver/watch"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Stats is a member's measurements. Taking them needs no other node.
type Stats struct {
	node.Counters
	View      *journal.View
	Committed raftimpl.Index

	Space   raftimpl.Space
	Regions multiregion.Totals
	Watches watch.Totals

	// These two go on measuring.
	Meters *meter.Meters
	// Peers has the traffic with each other node, and under zero the calls that this member answered.
	Peers map[raftimpl.NodeID]*meter.Traffic
}

// Stats waits for a step of the loop, which owns most of what it reads.
func (m *Member) Stats(ctx context.Context) (*Stats, error) {
	p, parts := m.process, m.parts
	s := &Stats{Watches: parts.Watches.Totals(), Meters: p.meters, Peers: p.network.Traffic()}
	delete(s.Peers, p.identity.Node)
	err := parts.Path.Waiter.RunStep(ctx, func() {
		s.Counters = parts.Counters()
		s.View = parts.Journal.View()
		s.Committed = parts.Journal.Group().CommitIndex()
		s.Regions = parts.RegionTotals()
		s.Space = p.platform.Host.Space(p.identity.Node)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}
