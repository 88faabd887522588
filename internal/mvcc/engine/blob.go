package engine

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/dgraph-io/badger/v4"
)

const (
	chunkBytes    = 512 << 10
	chunkKeyBytes = 1 + 8 + 4
	blobBytes     = 8 + 8
	// maxEntryBytes is twice what gRPC can carry, and few enough chunks to free
	// two blobs in one request.
	maxEntryBytes = 4 << 30
)

// blob is a payload too large for one record: chunks, and a record that names
// the key they belong to. All are stamped with id, a ticket, and never rewritten.
//
// The request that replaces the owning version also deletes them, with the
// stamp of the replacement. Badger therefore keeps them exactly as long as the
// owner, and until then a read at id finds them beneath the deletion.
type blob struct {
	id   stamp
	size int
}

type ownedBlob struct {
	blob
	owner stamp
}

func (b blob) chunks() int  { return (b.size + chunkBytes - 1) / chunkBytes }
func (b blob) records() int { return 1 + b.chunks() }

func (b blob) ownerKey() []byte {
	return binary.BigEndian.AppendUint64([]byte{tagBlobOwner}, uint64(b.id))
}

func (b blob) chunkKey(i int) []byte {
	key := append(make([]byte, 0, chunkKeyBytes), tagChunk)
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(key, uint64(b.id)), uint32(i))
}

func (b blob) encode() []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(b.id)), uint64(b.size))
}

// blobOf returns the zero blob for a record that holds its own payload.
func blobOf(key []byte, r record) (blob, error) {
	if r.flags&flagBlob == 0 {
		return blob{}, nil
	}
	if len(r.body) < blobBytes || binary.BigEndian.Uint64(r.body[8:]) > maxEntryBytes {
		return blob{}, damaged(key, "bad reference to a large value")
	}
	return blob{stamp(binary.BigEndian.Uint64(r.body)), int(binary.BigEndian.Uint64(r.body[8:]))}, nil
}

// putLarge writes rec under w.key with its body in a blob.
func (w *writer) putLarge(v Version, rec record) {
	w.commit()
	var newest stamp
	if v != Unversioned {
		var below stamp
		if below, newest, w.err = w.neighbours(stampOf(v)); w.err != nil {
			return
		}
		// A second blob would make this a different record with the same stamp.
		if below == stampOf(v) {
			return
		}
	}
	b := w.putChunks(rec.body)
	own := w.putRecord(v, record{flags: rec.flags | flagBlob, body: b.encode()}, b.records())
	if newest > own || rec.deleted() {
		w.free(b, max(newest, own))
	} else {
		w.blobs[string(w.key)] = ownedBlob{b, own}
	}
}

// neighbours returns the newest stamp of w.key up to s, and its newest of all.
func (w *writer) neighbours(s stamp) (below, newest stamp, err error) {
	if w.err != nil {
		return 0, 0, w.err
	}
	if newest, err = newestUpTo(w.db, w.key, newestStamp); err != nil || newest <= s {
		return newest, newest, err
	}
	below, err = newestUpTo(w.db, w.key, s)
	return below, newest, err
}

// putChunks commits them before their owner is added, because readers see the
// records of one request appear in any order.
func (w *writer) putChunks(payload []byte) blob {
	b := blob{w.ticket(), len(payload)}
	w.add(b.ownerKey(), record{b.id, flagBlob, append(b.encode(), w.key...)})
	for i := range b.chunks() {
		chunk := payload[i*chunkBytes : min((i+1)*chunkBytes, b.size)]
		w.reserve(1, chunkKeyBytes+len(chunk))
		w.add(b.chunkKey(i), record{stamp: b.id, body: chunk})
	}
	w.commit()
	return b
}

// free lets Badger drop the blob once the discard point reaches from.
func (w *writer) free(b blob, from stamp) {
	deletion := record{stamp: from, flags: flagDeleted}
	w.add(b.ownerKey(), deletion)
	for i := range b.chunks() {
		w.add(b.chunkKey(i), deletion)
	}
}

// loadBlobs fills w.blobs, and frees a blob that a crash cut off from its owner.
func (w *writer) loadBlobs() error {
	prefix := []byte{tagBlobOwner}
	c := newCursor(w.db, prefix)
	defer c.close()
	for c.seek(prefix); c.valid; c.nextKey() {
		if c.record.deleted() {
			continue
		}
		b, err := blobOf(c.key, c.record)
		if err != nil {
			return err
		}
		key := c.record.body[blobBytes:]
		owner, _, err := lookup(w.db, key, newestStamp)
		if err != nil {
			return err
		}
		if owner.flags&flagBlob != 0 && bytes.Equal(owner.body, b.encode()) {
			w.blobs[string(key)] = ownedBlob{b, owner.stamp}
		} else {
			w.reserve(b.records(), b.records()*chunkKeyBytes)
			w.free(b, w.ticket())
		}
	}
	if c.err != nil {
		return c.err
	}
	_, err := w.finish()
	return err
}

// readPayload returns false for a version that Badger has begun to drop: it
// compacts a blob and its owner at different times.
func readPayload(db *badger.DB, key []byte, r record) ([]byte, bool, error) {
	if r.flags&flagBlob == 0 {
		return r.body, true, nil
	}
	b, err := blobOf(key, r)
	if err != nil {
		return nil, false, err
	}
	chunks := make([][]byte, b.chunks())
	for i := range chunks {
		chunk, ok, err := lookup(db, b.chunkKey(i), b.id)
		if err != nil {
			return nil, false, err
		}
		if !ok {
			return nil, false, checkReplaced(db, key, r)
		}
		chunks[i] = chunk.body
	}
	return slices.Concat(chunks...), true, nil
}

// checkReplaced reports damage unless r had a reason to lose its blob.
func checkReplaced(db *badger.DB, key []byte, r record) error {
	newest, ok, err := lookup(db, key, newestStamp)
	if err == nil && ok && newest.stamp == r.stamp {
		return damaged(key, "part of a large value is missing")
	}
	return err
}
