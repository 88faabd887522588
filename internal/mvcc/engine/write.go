package engine

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// writer turns entries into requests, one caller at a time.
type writer struct {
	// written is the last ticket that holds more than padding, or zero if none does since the open.
	written atomic.Uint64
	// discard is the engine's discard point.
	discard *atomic.Uint64
	// filedBytes is minFiledBytes, unless a test or a benchmark has replaced it.
	filedBytes int

	mu sync.Mutex
	request
	spreader
	tombstones tombstoneFilter
	// key is the stored key of the entry that is being written. The other two are scratch space.
	key, owner []byte
	body       wire.Writer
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
		return Ticket(max(w.written.Load(), uint64(b.guard.flushes.Load().ticket))), w.err
	}
	for i := 0; i < len(entries) && w.err == nil; i++ {
		w.put(&entries[i])
	}
	w.repeatTombstones()
	if cap(w.body) > maxBodyBytes {
		w.body = nil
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
	w.body = w.body[:0]
	rec := record{flags: appendPayloadStart(&w.body, e)}
	switch {
	case e.Deleted:
	case e.Version != Unversioned && len(e.Value) >= w.filedBytes:
		rec.flags |= flagRef
	default:
		w.body = append(w.body, e.Value...)
	}
	if len(w.body) > maxBodyBytes-maxRefBytes {
		// A record has at most one reference, so the value goes with the rest.
		if rec.has(flagRef) {
			w.body = append(w.body, e.Value...)
		}
		rec.flags = rec.flags&^flagRef | flagFiled
	}
	if e.Version == Unversioned {
		w.reserve(1, len(w.key)+min(len(w.body), maxBodyBytes))
		rec.stamp = w.ticket()
		w.add(w.key, w.withBody(rec, nil))
	} else {
		rec.stamp = stampOf(e.Version)
		w.putVersion(rec, e.Value)
	}
}

func (w *writer) putVersion(rec record, value []byte) {
	in, starts, err := w.place(rec, len(w.key)+len(w.body)+recordOverhead)
	// A replay must keep the reference that a version has. With two, Badger would keep
	// either record, and a collection might have kept the other's value.
	if err == nil && w.err == nil && !starts && rec.has(flagRef|flagFiled) {
		// The lookup misses a record in the request being gathered. In one request the second replaces the first.
		w.reserve(1, len(w.key)+segmentIDBytes+min(len(w.body)+maxRefBytes, maxBodyBytes))
		var exists bool
		if exists, err = w.exists(in.id, rec); exists {
			if rec.deleted() {
				w.tombstones.noteTombstone(w.key, rec.stamp)
			}
			return
		}
	}
	// Damage stops the collections, so a second reference does no harm.
	w.noteReadError(err)
	if rec = w.withBody(rec, value); starts {
		w.startSegment(in, rec)
	} else {
		w.addTo(in.id, rec)
	}
}

// noteReadError lets the writes go on after damage, and ends them after any other error.
func (w *writer) noteReadError(err error) {
	if errors.Is(err, ErrDamaged) {
		w.health.noteDamage(err)
	} else if err != nil {
		w.fail(err)
	}
}

func (w *writer) discardStamp() stamp { return stampOf(Version(w.discard.Load())) }

// exists reports whether w.key, or one of its segments, has a record with rec's stamp.
func (w *writer) exists(id segmentID, rec record) (found bool, err error) {
	key := w.key
	if id != 0 {
		key = segmentKey(w.key, id)
	}
	if !rec.deleted() {
		newest, ok, err := lookup(w.db, key, rec.stamp)
		return ok && newest.stamp == rec.stamp, err
	}
	_, err = eachRecord(w.db, key, rec.stamp, func(newest record) (bool, error) {
		found = newest.stamp == rec.stamp
		return false, nil
	})
	return found, err
}

// withBody completes rec from w.body. It appends to a value file what rec's flags say belongs there.
func (w *writer) withBody(rec record, value []byte) record {
	if rec.has(flagFiled) {
		value, w.body = w.body, nil
	}
	if rec.has(flagRef|flagFiled) && w.err == nil {
		w.owner = appendOwner(w.owner[:0], w.key, rec.stamp)
		ref, err := w.values.Append(w.owner, value)
		if err != nil {
			w.fail(err)
		}
		encodeRef(&w.body, ref)
	}
	rec.body = w.body
	return rec
}
