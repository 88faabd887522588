package engine

import (
	"encoding/binary"
	"runtime/debug"
	"slices"

	"github.com/dgraph-io/badger/v4"
)

// Format 1 kept every value in Badger. Its records are those of today that have no Meta
// and no reference, so they are read as they are. It had one more kind: a payload of about
// 1 MiB or more was stored as a blob. This file reads blobs and frees them. None is written.

const (
	chunkBytes    = 512 << 10
	chunkKeyBytes = 1 + 8 + 4
	blobBytes     = 8 + 8
	maxBlobBytes  = 4 << 30
)

// blob is some chunks, and a record under ownerKey. All are stamped with id, and a read
// at id finds them beneath a deletion for as long as Badger keeps them.
type blob struct {
	id   stamp
	size int
}

func (b blob) chunks() int { return (b.size + chunkBytes - 1) / chunkBytes }

func (b blob) ownerKey() []byte {
	return binary.BigEndian.AppendUint64([]byte{tagBlobOwner}, uint64(b.id))
}

func (b blob) chunkKey(i int) []byte {
	key := append(make([]byte, 0, chunkKeyBytes), tagChunk)
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(key, uint64(b.id)), uint32(i))
}

// blobOf returns the blob of a record that has flagBlob.
func blobOf(key []byte, r record) (blob, error) {
	if len(r.body) < blobBytes || binary.BigEndian.Uint64(r.body[8:]) > maxBlobBytes {
		return blob{}, damaged(key, "bad reference to a large value")
	}
	return blob{stamp(binary.BigEndian.Uint64(r.body)), int(binary.BigEndian.Uint64(r.body[8:]))}, nil
}

// readBlob returns ErrDiscarded if a chunk is gone. Badger compacts a blob and its record at different times.
func readBlob(db *badger.DB, key []byte, r record) ([]byte, error) {
	b, err := blobOf(key, r)
	if err != nil {
		return nil, err
	}
	chunks := make([][]byte, b.chunks())
	for i := range chunks {
		chunk, ok, err := lookup(db, b.chunkKey(i), b.id)
		if err != nil {
			return nil, err
		}
		if !ok {
			return nil, ErrDiscarded
		}
		chunks[i] = chunk.body
	}
	return slices.Concat(chunks...), nil
}

// unwantedBlobs returns the blobs that have not been freed, other than the wanted ones.
func unwantedBlobs(db *badger.DB, wanted map[blob]bool) (unwanted []blob, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	prefix := []byte{tagBlobOwner}
	c := newCursor(db, prefix)
	defer c.close()
	for c.seek(prefix); c.valid; c.nextKey() {
		if c.record.deleted() {
			continue
		}
		b, err := blobOf(c.key, c.record)
		if err != nil {
			return nil, err
		}
		if !wanted[b] {
			unwanted = append(unwanted, b)
		}
	}
	return unwanted, c.err
}

// freeBlobs lets Badger drop blobs at once. Each goes in one request, and so whole or not at all.
func (b *Badger) freeBlobs(blobs []blob) error {
	// A lack of room that is met within a request would end all writing.
	if err := b.health.awaitRoom(); err != nil {
		return err
	}
	w := &b.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, unwanted := range blobs {
		records := 1 + unwanted.chunks()
		w.reserve(records, records*chunkKeyBytes)
		deletion := record{stamp: w.ticket(), flags: flagDeleted}
		w.add(unwanted.ownerKey(), deletion)
		for i := range unwanted.chunks() {
			w.add(unwanted.chunkKey(i), deletion)
		}
	}
	_, err := w.finish()
	return err
}
