package engine

import (
	"sync"
	"sync/atomic"
)

// writer turns entries into requests, one caller at a time.
type writer struct {
	// written is the last ticket that holds more than padding, or zero if none does since the open.
	written atomic.Uint64

	mu sync.Mutex
	request
	// blobs holds the stored keys whose newest version is in a blob. It spares
	// every other write a read, at one item for each MiB of data at most.
	blobs map[string]ownedBlob
	key   []byte
}

// Write implements Engine.
func (b *Badger) Write(entries []Entry) (Ticket, error) {
	if err := CheckEntries(entries); err != nil {
		return 0, err
	}
	if !b.inUse.TryRLock() {
		return 0, ErrClosed
	}
	defer b.inUse.RUnlock()
	if err := b.health.awaitRoom(); err != nil {
		return 0, err
	}
	w := &b.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(entries) == 0 {
		return Ticket(max(w.written.Load(), b.durable.flushed.Load())), w.err
	}
	for i := 0; i < len(entries) && w.err == nil; i++ {
		w.put(&entries[i])
	}
	return w.finish()
}

func (w *writer) finish() (Ticket, error) {
	w.commit()
	if w.err != nil {
		return 0, w.err
	}
	w.written.Store(uint64(w.committed))
	return w.committed, nil
}

func (w *writer) put(e *Entry) {
	w.key = appendDataKey(w.key[:0], e.Space, e.Key)
	rec := record{body: payloadOf(e)}
	if e.Deleted {
		rec.flags = flagDeleted
	}
	if len(rec.body) > maxBodyBytes {
		w.putLarge(e.Version, rec)
	} else {
		w.putRecord(e.Version, rec, 0)
	}
}

// putRecord stamps rec and adds it under w.key. It leaves room in the same
// request for freeing that many more records of a blob.
func (w *writer) putRecord(v Version, rec record, frees int) stamp {
	old, hasBlob := w.blobs[string(w.key)]
	if hasBlob {
		frees += old.records()
	}
	w.reserve(1+frees, len(w.key)+len(rec.body)+frees*chunkKeyBytes)
	rec.stamp = stampOf(v)
	if v == Unversioned {
		rec.stamp = w.ticket()
	}
	w.add(w.key, rec)
	if hasBlob && rec.stamp >= old.owner {
		w.free(old.blob, rec.stamp)
		delete(w.blobs, string(w.key))
	}
	return rec.stamp
}
