package leader

import (
	"log/slog"
	"slices"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/sequencer"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// formatUpgrade raises the cluster's format when the placement driver finds that every node can read a later one.
type formatUpgrade struct {
	view   func() *journal.View
	submit func(sequencer.Decision)
	logger *slog.Logger
}

// Format returns the format that the journal has recorded.
func (u *formatUpgrade) Format() wire.Format { return u.view().Format }

// Upgrade records a later format, which the nodes in able can read. It does nothing
// if a member has been added since the driver looked, because that one may run an older build.
func (u *formatUpgrade) Upgrade(to wire.Format, able []raftimpl.NodeID) {
	u.submit(sequencer.Decision{Decide: func(s *journal.State) (journal.Record, bool) {
		unasked := func(m journal.Member) bool { return !slices.Contains(able, m.ID) }
		if to <= s.Format || slices.ContainsFunc(s.Members, unasked) {
			return journal.Record{}, false
		}
		u.logger.Info("every node can read a later format; upgrading the cluster to it", "format", to)
		return journal.Record{Effect: journal.Upgrade{Format: to}}, true
	}})
}
