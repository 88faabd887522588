package backup

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// batchBytes is the memory of the writes that are gathered for one write to the store.
const batchBytes = 4 << 20

// loader writes a Source's versions to the store. It also groups them by revision into the
// changes that the journal would have applied, and passes each to emit. For that it has to
// find the size and the lease of the version that each write replaces.
type loader struct {
	store *mvcc.Store
	emit  func(mvcc.Change) error

	// change is the revision that is being gathered.
	change mvcc.Change
	// positions has each key's index in change.Writes.
	positions map[string]int

	// batch has the writes that are not in the store yet, and memory is their size.
	batch  *mvcc.Batch
	memory int64
	// unstored describes the latest version of each key in the batch, which a read of the store would miss.
	unstored map[string]replaced
}

// replaced is what a write records of the version before it. It is zero if the key did not exist.
type replaced struct {
	size  int64
	lease mvcc.LeaseID
}

func newLoader(store *mvcc.Store, emit func(mvcc.Change) error) *loader {
	return &loader{store: store, emit: emit, batch: mvcc.NewBatch(0), unstored: map[string]replaced{}}
}

// add takes the next version. Some of etcd's transactions leave two versions of a key in one
// revision. Only the last is kept, since no read can see the other.
func (l *loader) add(kv *mvcc.KeyValue) error {
	if kv.Modified != l.change.Revision {
		if err := l.endChange(); err != nil {
			return err
		}
		l.change = mvcc.Change{Revision: kv.Modified, Writes: l.change.Writes[:0]}
		l.positions = map[string]int{}
	}
	if i, repeated := l.positions[string(kv.Key)]; repeated {
		// endChange leaves out a write that has no key.
		l.change.Writes[i].Key = nil
	}
	l.positions[string(kv.Key)] = len(l.change.Writes)
	l.change.Writes = append(l.change.Writes, *(&mvcc.Write{KeyValue: *kv}).Clone())
	return nil
}

func (l *loader) endChange() error {
	l.change.Writes = slices.DeleteFunc(l.change.Writes, func(w mvcc.Write) bool { return w.Key == nil })
	if len(l.change.Writes) == 0 {
		return nil
	}
	for i := range l.change.Writes {
		if err := l.write(&l.change.Writes[i]); err != nil {
			return err
		}
	}
	return l.emit(l.change)
}

// write fills in what w replaces, and adds it to the batch.
func (l *loader) write(w *mvcc.Write) error {
	old, found := l.unstored[string(w.Key)]
	if !found {
		kv, _, err := l.store.Get(mvcc.FirstGeneration, w.Key, w.Modified, mvcc.WithoutValues)
		if err != nil {
			return err
		}
		old = replaced{kv.Size(), kv.Lease}
	}
	w.ReplacedSize, w.ReplacedLease = old.size, old.lease

	l.unstored[string(w.Key)] = replaced{}
	if !w.Deleted() {
		l.unstored[string(w.Key)] = replaced{w.Size(), w.Lease}
	}
	stored := w.KeyValue
	stored.Value = stored.Value.Compressed()
	l.batch.Add(mvcc.FirstGeneration, &stored)
	l.memory += w.Memory()
	if l.memory < batchBytes {
		return nil
	}
	return l.storeBatch()
}

func (l *loader) storeBatch() error {
	err := l.store.Write(l.batch)
	l.batch.Reset()
	l.memory = 0
	clear(l.unstored)
	return err
}

func (l *loader) finish() error {
	if err := l.endChange(); err != nil {
		return err
	}
	return l.storeBatch()
}
