package journal

import (
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// ForceNewCluster returns a Bootstrap, in a new store, with all that j has applied, but
// with self as the only node and no history below safePoint. j's loop must have stopped.
// The Raft index and term go on rising, as clients expect of one cluster.
func ForceNewCluster(j *Journal, store *mvcc.Store, self Member, safePoint mvcc.Revision) (*Bootstrap, error) {
	state := j.contents.state.Clone()
	from := j.checkpointer.index
	for _, m := range state.Members {
		if m.ID != self.ID {
			RemoveMember{m.ID}.apply(state)
		}
	}
	for _, id := range j.contents.ledger.StoreIDs() {
		RemoveMember{id}.apply(state)
	}
	self.apply(state)
	if safePoint > max(state.Compacted, mvcc.FirstRevision) {
		// The regions have taken a compaction that this journal has not applied.
		if err := from.Read(safePoint, func(c mvcc.IndexedChange) bool {
			Compact{Revision: safePoint, Freed: c.Garbage, DropPrevKV: true}.apply(state)
			return false
		}); err != nil {
			return nil, err
		}
	}
	AdvanceSafePoint{safePoint}.apply(state)

	after := raftimpl.Position{Index: max(j.group.LastIndex(), j.contents.applied.Index) + 1, Term: j.group.Status().Term + 1}
	index, err := store.NewChangeIndex()
	if err != nil {
		return nil, err
	}
	b := &Bootstrap{store: store, contents: contents{applied: after, state: state}, index: index, compacted: state.Compacted}
	return b, copyIndex(from, b.index, state.Compacted, state.Revision)
}

func copyIndex(from, to *mvcc.ChangeIndex, first, last mvcc.Revision) error {
	for {
		page, through, err := from.ExportPage(first, last)
		if err != nil || len(page) == 0 {
			return err
		}
		if err := to.ImportPage(page); err != nil {
			return err
		}
		if err := to.Store(); err != nil {
			return err
		}
		first = through + 1
	}
}
