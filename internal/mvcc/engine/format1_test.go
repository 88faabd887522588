package engine

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
)

// writeFormat1 stores an entry as format 1 did, and returns its blob if it has one.
func writeFormat1(t *testing.T, b *Badger, e Entry) (stored blob) {
	t.Helper()
	w, key, rec := &b.writer, appendDataKey(nil, e.Space, e.Key), record{body: e.Value}
	if len(e.Key) > maxPlainKey {
		suffix := e.Key[maxPlainKey:]
		rec.body = slices.Concat(binary.AppendUvarint(nil, uint64(len(suffix))), suffix, e.Value)
	}
	if e.Deleted {
		rec.flags = flagDeleted
	}
	if len(rec.body) > maxBodyBytes {
		stored, rec.body = writeChunks(t, b, key, rec.body)
		rec.flags |= flagBlob
	}
	rec.stamp = stampOf(e.Version)
	if e.Version == Unversioned {
		rec.stamp = w.ticket()
	}
	w.add(key, rec)
	_, err := w.finish()
	check(t, err)
	return stored
}

// writeChunks stores a blob, and returns the body of a record that refers to it.
func writeChunks(t *testing.T, b *Badger, key, payload []byte) (stored blob, body []byte) {
	t.Helper()
	w := &b.writer
	stored = blob{w.ticket(), len(payload)}
	body = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(stored.id)), uint64(stored.size))
	w.add(stored.ownerKey(), record{stored.id, flagBlob, slices.Concat(body, key)})
	for i, chunk := range slices.Collect(slices.Chunk(payload, chunkBytes)) {
		w.reserve(1, chunkKeyBytes+len(chunk))
		w.add(stored.chunkKey(i), record{stamp: stored.id, body: chunk})
	}
	_, err := w.finish()
	check(t, err)
	return stored, body
}

// reopenAsFormat1 takes away the one file that format 1 did not have.
func reopenAsFormat1(t *testing.T, b *Badger) *Badger {
	t.Helper()
	check(t, b.Close())
	check(t, os.Remove(filepath.Join(b.dir, valuefile.ListName)))
	return open(t, b.dir)
}

func TestFormat1IsReadReplayedOverAndFreed(t *testing.T) {
	long := noise(9, maxPlainKey+10)
	entries := []Entry{
		{Key: []byte("small"), Version: 1, Value: []byte("v")},
		{Key: []byte("medium"), Version: 2, Value: noise(2, 10*minFiledBytes)},
		{Key: []byte("large"), Version: 3, Value: noise(3, 2<<20)},
		{Key: long, Version: 4, Value: noise(4, 2<<20)},
		{Key: []byte("small"), Version: 5, Deleted: true},
	}
	unversioned := Entry{Space: 1, Key: []byte("k"), Value: noise(5, 2<<20)}
	b, want := open(t, t.TempDir()), model{}
	for _, e := range entries {
		writeFormat1(t, b, e)
		want.put(e)
	}
	writeFormat1(t, b, unversioned)
	writeChunks(t, b, appendDataKey(nil, 0, []byte("cut off by a crash")), noise(6, 3<<20))
	b = reopenAsFormat1(t, b)

	write(t, b, entries...)
	expect.Equal(t, "bytes that the replay has filed", b.values.Size(), 0)
	expectMiB(t, b, 6)
	expectEntries(t, "History", history(t, b, Range{}, Latest), want.history(Range{}, Latest))
	expectEntries(t, "Get", get(t, b, 1, unversioned.Key, Latest), []Entry{unversioned})

	write(t, b, Entry{Key: []byte("large"), Version: 6}, Entry{Space: 1, Key: unversioned.Key, Deleted: true})
	b.Discard(5)
	expectMiB(t, b, 4)
	expectEntries(t, "Scan", scan(t, b, Range{}, 5), want.scan(Range{}, 5))
	b.Discard(6)
	expectMiB(t, b, 2)
	eraseAll(t, b, Range{}, 100)
	b.Discard(7)
	expectNothingStored(t, b)
}

// Format 1 deleted a blob's chunks at the version that replaced its owner.
func TestABlobThatFormat1HasReplacedLastsUntilItIsDiscarded(t *testing.T) {
	b, old := open(t, t.TempDir()), Entry{Key: []byte("k"), Version: 1, Value: noise(1, 2<<20)}
	stored := writeFormat1(t, b, old)
	deletion := record{stamp: stampOf(2), flags: flagDeleted}
	b.writer.add(stored.ownerKey(), deletion)
	for i := range stored.chunks() {
		b.writer.add(stored.chunkKey(i), deletion)
	}
	writeFormat1(t, b, Entry{Key: old.Key, Version: 2, Deleted: true})
	b = reopenAsFormat1(t, b)
	b.Discard(1)
	expectMiB(t, b, 2)
	expectEntries(t, "Get", get(t, b, 0, old.Key, 1), []Entry{old})
	b.Discard(2)
	expectNothingStored(t, b)
}
