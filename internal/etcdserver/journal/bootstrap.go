package journal

import (
	"fmt"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Bootstrap builds the journal's first checkpoint and change index for a cluster that
// starts with existing keys: from a backup, or by ForceNewCluster. The caller writes the
// keys themselves, makes regions of them at Watermark, and then calls Save.
type Bootstrap struct {
	store    *mvcc.Store
	contents contents
	index    *mvcc.ChangeIndex
	// compacted is the compaction point that the state gets once Add has reached it.
	compacted mvcc.Revision
}

// NewBootstrap begins a restore into a new store. effects create the backup's leases and
// alarms. Add must then be given the backup's changes.
func NewBootstrap(store *mvcc.Store, founders []Member, compacted mvcc.Revision, effects []Effect, users *auth.Store) (*Bootstrap, error) {
	b := &Bootstrap{store: store, contents: newContents(founders), compacted: compacted}
	b.contents.state.Auth = users
	for _, e := range effects {
		e.apply(b.contents.state)
	}
	var err error
	b.index, err = store.NewChangeIndex()
	return b, err
}

// Add takes the next change. Up to the compaction point revisions may be missing, but
// above it none may.
func (b *Bootstrap) Add(c mvcc.Change) error {
	state := b.contents.state
	if c.Revision > b.compacted {
		b.compact()
	}
	if c.Revision <= state.Revision || c.Revision > max(state.Revision+1, b.compacted) {
		return fmt.Errorf("revision %d follows revision %d", c.Revision, state.Revision)
	}
	state.Revision = c.Revision - 1
	state.Apply(&Record{Writes: c.Writes})
	if c.Revision >= b.compacted && b.index.Append(c, state.garbage) {
		return b.index.Store()
	}
	return nil
}

// compact applies the compaction, once, after the last change at or below the compaction
// point. A watch may start at that point even if nothing is left of its change, so the
// change index lists that revision in any case.
func (b *Bootstrap) compact() {
	state := b.contents.state
	if state.Compacted == b.compacted {
		return
	}
	if state.Revision < b.compacted {
		state.Revision = b.compacted
		b.index.Append(mvcc.Change{Revision: b.compacted}, state.garbage)
	}
	Compact{Revision: b.compacted, Freed: state.garbage}.apply(state)
	AdvanceSafePoint{b.compacted - 1}.apply(state)
}

// Watermark returns the watermark of regions that hold all the changes. Add must
// not be called afterwards.
func (b *Bootstrap) Watermark() multiregion.Watermark {
	b.compact()
	state := b.contents.state
	return multiregion.Watermark{Through: state.Revision, Compacted: state.Compacted, SafePoint: state.SafePoint}
}

// Save flushes the store and then writes the checkpoint. ledger must describe regions
// that are at Watermark.
func (b *Bootstrap) Save(dir disk.Dir, regions *ledger.Ledger) error {
	b.contents.ledger = regions
	// The store may hold compressed values, which no node of format 1 must be sent.
	Upgrade{wire.LatestFormat}.apply(b.contents.state)
	b.index.Seal()
	if err := b.index.Store(); err != nil {
		return err
	}
	if _, err := markCovered(b.store, b.contents.applied.Index); err != nil {
		return err
	}
	if err := b.store.Flush(); err != nil {
		return err
	}
	return writeCheckpoint(dir, b.index.Generation(), b.contents.encode())
}
