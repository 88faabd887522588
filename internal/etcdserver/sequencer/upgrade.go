package sequencer

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Format implements multiregion.Journal.
func (s *sequencer) Format() wire.Format { return s.Journal.View().Format }

// Upgrade implements multiregion.Journal.
func (s *sequencer) Upgrade(to wire.Format, able []raftimpl.NodeID) {
	decide := upgrade(to, able)
	s.enqueue(&task{own: func(d *decider) (journal.Record, bool) {
		rec, needed := decide(d)
		if needed {
			s.Env.Logger.Info("every node can read a later format; upgrading the cluster to it", "format", to)
		}
		return rec, needed
	}})
}

// upgrade does nothing if a member has been added since the driver looked, because that one may run an older build.
func upgrade(to wire.Format, able []raftimpl.NodeID) func(*decider) (journal.Record, bool) {
	return func(d *decider) (journal.Record, bool) {
		unasked := func(m journal.Member) bool { return !slices.Contains(able, m.ID) }
		return journal.Record{Effect: journal.Upgrade{Format: to}}, to > d.state.Format && !slices.ContainsFunc(d.state.Members, unasked)
	}
}
