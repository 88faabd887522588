package leader

import (
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/sequencer"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
)

// ledgerLog lets the shipper and the placement driver read the ledger, and log updates to it.
type ledgerLog struct {
	view   func() *journal.View
	submit func(sequencer.Decision)
}

// Ledger returns the committed ledger, and the watermark that a region with nothing left to take would have.
func (l *ledgerLog) Ledger() (*ledger.Ledger, multiregion.Watermark) {
	v := l.view()
	return v.Ledger, multiregion.Watermark{Through: v.Revision, Compacted: v.Compacted, SafePoint: v.SafePoint}
}

// Log logs an update. applied, which may be nil, runs once Ledger shows the update.
func (l *ledgerLog) Log(u ledger.Update, applied func()) {
	l.submit(sequencer.Decision{Decide: sequencer.Always(journal.UpdateRegions{Update: u}), Applied: applied})
}
