package journal

import (
	"fmt"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Bootstrap builds the first checkpoint of a cluster that starts with another's history.
type Bootstrap struct {
	store     *mvcc.Store
	contents  contents
	index     *mvcc.ChangeIndex
	compacted mvcc.Revision
}

// NewBootstrap starts in a new store. The effects are the cluster's leases and alarms.
func NewBootstrap(store *mvcc.Store, founders []Member, compacted mvcc.Revision, effects []Effect, users *auth.Store) (*Bootstrap, error) {
	s := &Bootstrap{store: store, contents: newContents(founders), compacted: compacted}
	s.contents.state.Auth = users
	for _, e := range effects {
		e.apply(s.contents.state)
	}
	var err error
	s.index, err = store.NewChangeIndex()
	return s, err
}

// Add takes a later change. Above the compaction point it must be the very next.
func (s *Bootstrap) Add(c mvcc.Change) error {
	state := s.contents.state
	if c.Revision > s.compacted {
		s.compact()
	}
	if c.Revision <= state.Revision || c.Revision > max(state.Revision+1, s.compacted) {
		return fmt.Errorf("revision %d follows revision %d", c.Revision, state.Revision)
	}
	state.Revision = c.Revision - 1
	state.Apply(&Record{Writes: c.Writes})
	if c.Revision >= s.compacted && s.index.Append(c, state.garbage) {
		return s.index.Store()
	}
	return nil
}

// compact follows the last change at or below the compaction point. A watch
// may start at that point though its change is gone, so the index lists it anyway.
func (s *Bootstrap) compact() {
	state := s.contents.state
	if state.Compacted == s.compacted {
		return
	}
	if state.Revision < s.compacted {
		state.Revision = s.compacted
		s.index.Append(mvcc.Change{Revision: s.compacted}, state.garbage)
	}
	Compact{Revision: s.compacted, Freed: state.garbage}.apply(state)
	AdvanceSafePoint{s.compacted - 1}.apply(state)
}

// Watermark follows the last change, and says how far the regions have come.
func (s *Bootstrap) Watermark() multiregion.Watermark {
	s.compact()
	state := s.contents.state
	return multiregion.Watermark{Through: state.Revision, Compacted: state.Compacted, SafePoint: state.SafePoint}
}

// Save flushes the store and then writes the checkpoint, with the ledger of regions that are at Mark.
func (s *Bootstrap) Save(dir disk.Dir, ledger *multiregion.Ledger) error {
	s.contents.ledger = ledger
	s.index.Seal()
	if err := s.index.Store(); err != nil {
		return err
	}
	if _, err := cover(s.store, s.contents.applied.Index); err != nil {
		return err
	}
	if err := s.store.Flush(); err != nil {
		return err
	}
	return writeCheckpoint(dir, s.index.Generation(), s.contents.encode())
}
