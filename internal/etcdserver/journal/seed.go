package journal

import (
	"fmt"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Seed builds the first checkpoint of a cluster that starts with another's history.
type Seed struct {
	store     *mvcc.Store
	image     image
	index     *mvcc.ChangeIndex
	compacted mvcc.Revision
}

// NewSeed starts in a new store. The effects are the cluster's leases and alarms.
func NewSeed(store *mvcc.Store, founders []Member, compacted mvcc.Revision, effects []Effect, users *auth.Store) (*Seed, error) {
	s := &Seed{store: store, image: newImage(founders), compacted: compacted}
	s.image.state.Auth = users
	for _, e := range effects {
		e.apply(s.image.state)
	}
	var err error
	s.index, err = store.NewChangeIndex()
	return s, err
}

// Add takes a later change. Above the compaction point it must be the very next.
func (s *Seed) Add(c mvcc.Change) error {
	state := s.image.state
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
func (s *Seed) compact() {
	state := s.image.state
	if state.Compacted == s.compacted {
		return
	}
	if state.Revision < s.compacted {
		state.Revision = s.compacted
		s.index.Append(mvcc.Change{Revision: s.compacted}, state.garbage)
	}
	Compact{Revision: s.compacted, Freed: state.garbage}.apply(state)
	Discard{s.compacted - 1}.apply(state)
}

// Watermark follows the last change, and says how far the regions have come.
func (s *Seed) Watermark() multiregion.Watermark {
	s.compact()
	state := s.image.state
	return multiregion.Watermark{Through: state.Revision, Compacted: state.Compacted, SafePoint: state.SafePoint}
}

// Save flushes the store and then writes the checkpoint, with the ledger of regions that are at Mark.
func (s *Seed) Save(dir disk.Dir, ledger *multiregion.Ledger) error {
	s.image.ledger = ledger
	s.index.Seal()
	if err := s.index.Store(); err != nil {
		return err
	}
	if _, err := cover(s.store, s.image.applied.Index); err != nil {
		return err
	}
	if err := s.store.Flush(); err != nil {
		return err
	}
	return writeCheckpoint(dir, s.index.Generation(), s.image.encode())
}
