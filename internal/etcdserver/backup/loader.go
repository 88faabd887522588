package backup

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// batchBytes is the memory of the writes that go to the store at once.
const batchBytes = 4 << 20

// loader stores a cut's versions, and makes of them the changes that the journal would have seen.
type loader struct {
	store *mvcc.Store
	emit  func(mvcc.Change) error

	change mvcc.Change
	// places has the index of each key in the change.
	places map[string]int

	batch  *mvcc.Batch
	memory int64
	// unstored is what a later write must know of each key in the batch.
	unstored map[string]replaced
}

type replaced struct {
	size  int64
	lease mvcc.LeaseID
}

func newLoader(store *mvcc.Store, emit func(mvcc.Change) error) *loader {
	return &loader{store: store, emit: emit, batch: mvcc.NewBatch(0, batchBytes), unstored: map[string]replaced{}}
}

// add keeps only the last of a key's versions within one revision, which is
// all that a read can see. Some of etcd's transactions leave two.
func (l *loader) add(kv *mvcc.KeyValue) error {
	if kv.Modified != l.change.Revision {
		if err := l.endChange(); err != nil {
			return err
		}
		l.change, l.places = mvcc.Change{Revision: kv.Modified, Writes: l.change.Writes[:0]}, map[string]int{}
	}
	if i, repeated := l.places[string(kv.Key)]; repeated {
		l.change.Writes[i].Key = nil
	}
	l.places[string(kv.Key)] = len(l.change.Writes)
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

func (l *loader) write(w *mvcc.Write) error {
	old, found := l.unstored[string(w.Key)]
	if !found {
		kv, _, err := l.store.Get(mvcc.FirstGeneration, w.Key, w.Modified)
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
	l.batch.Add(mvcc.FirstGeneration, &w.KeyValue)
	if l.memory += w.Memory(); l.memory < batchBytes {
		return nil
	}
	return l.storeBatch()
}

func (l *loader) storeBatch() error {
	full := l.batch
	l.batch, l.memory = mvcc.NewBatch(0, batchBytes), 0
	clear(l.unstored)
	return l.store.Write(full)
}

func (l *loader) finish() error {
	if err := l.endChange(); err != nil {
		return err
	}
	return l.storeBatch()
}
