package engine

import (
	"bytes"
	"encoding/binary"
	"runtime/debug"

	"github.com/dgraph-io/badger/v4"
)

// Badger builds all the versions of one key into one table, on the heap. So a long history is
// spread over segments, each of which is a Badger key of its own. The key itself gets a forward
// record, which stands for all its versions from that stamp up to its next record.
//
// A segment is closed by a tombstone at the stamp of that next record, so Badger drops the
// segment when it drops the forward. Any other deletion in a segment has flagKept. If Badger
// purged it, the older records of the key itself could show through.

// segmentID is a ticket. Zero stands for the key itself.
type segmentID uint64

const segmentIDBytes = 8

func segmentKey(storedKey []byte, id segmentID) []byte {
	key := append(make([]byte, 0, len(storedKey)+segmentIDBytes), tagSegment)
	return binary.BigEndian.AppendUint64(append(key, storedKey[1:]...), uint64(id))
}

// splitSegmentKey is the inverse of segmentKey.
func splitSegmentKey(key []byte) (storedKey []byte, id segmentID) {
	end := len(key) - segmentIDBytes
	return append([]byte{tagData}, key[1:end]...), segmentID(binary.BigEndian.Uint64(key[end:]))
}

func forwardTo(id segmentID, from stamp) record {
	return record{from, flagForward, binary.BigEndian.AppendUint64(nil, uint64(id))}
}

// segment returns the ID in a record that has flagForward.
func (r record) segment() segmentID { return segmentID(binary.BigEndian.Uint64(r.body)) }

// recordVisitor is given a record whose body is valid during the visit.
type recordVisitor func(record) (more bool, err error)

// eachRecord visits the records of one Badger key up to a stamp, tombstones too, from the newest.
func eachRecord(db *badger.DB, key []byte, upTo stamp, visit recordVisitor) (more bool, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	c := &cursor{it: db.NewTransactionAt(uint64(upTo), false).NewKeyIterator(key, badger.IteratorOptions{})}
	defer c.close()
	c.seek(key)
	for ok := c.valid && bytes.Equal(c.key, key); ok; ok = c.older() {
		if more, err := visit(c.record); !more || err != nil {
			return false, err
		}
	}
	return c.err == nil, c.err
}

// eachInSegment visits the versions of a segment up to a stamp, from the newest.
func eachInSegment(db *badger.DB, storedKey []byte, id segmentID, upTo stamp, visit recordVisitor) (more bool, err error) {
	return eachRecord(db, segmentKey(storedKey, id), upTo, func(r record) (bool, error) {
		if r.isTombstone() {
			return true, nil
		}
		return visit(r)
	})
}

// eachVersion visits the versions of the key at c up to a stamp, deletions included, from the
// newest and wherever they are. Of an unversioned key it visits only the value that it has now.
func eachVersion(db *badger.DB, c *cursor, upTo stamp, visit recordVisitor) (more bool, err error) {
	for ok := true; ok; ok = c.older() {
		r := c.record
		switch {
		case r.stamp < firstVersioned && r.deleted():
			return true, nil
		case r.stamp < firstVersioned:
			return visit(r)
		case r.stamp > upTo:
			continue
		case r.has(flagForward):
			more, err = eachInSegment(db, c.key, r.segment(), upTo, visit)
		default:
			more, err = visit(r)
		}
		if !more || err != nil {
			return false, err
		}
		upTo = r.stamp - 1
	}
	return c.err == nil, c.err
}

// lookupVersion is lookup for a key whose history may be spread.
func lookupVersion(db *badger.DB, storedKey []byte, upTo stamp) (record, bool, error) {
	var emptied segmentID
	for {
		forward, ok, err := lookup(db, storedKey, upTo)
		if !ok || !forward.has(flagForward) {
			return forward, ok, err
		}
		// Badger may have dropped the segment since the forward was read. If the
		// forward is still the answer, then upTo lies below the discard point.
		if forward.segment() == emptied {
			return record{}, false, nil
		}
		var newest record
		none, err := eachInSegment(db, storedKey, forward.segment(), upTo, func(r record) (bool, error) {
			newest = record{r.stamp, r.flags, bytes.Clone(r.body)}
			return false, nil
		})
		if !none {
			return newest, err == nil && !newest.deleted(), err
		}
		emptied = forward.segment()
	}
}
