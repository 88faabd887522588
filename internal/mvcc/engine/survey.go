package engine

import (
	"context"
	"runtime/debug"
)

// survey is one pass over all records, which finds those that a read may still need.
type survey struct {
	// discard is the stamp of the discard point. A key needs its versions above it, and the newest of the others.
	discard stamp
	// wanted is told of each reference in a record that is needed.
	wanted func(Ref)

	blobs map[blob]bool
	size  tableSizer
}

// run stops at any damage. If it gets through, it has checked every key's newest record, and all that are needed.
func (s *survey) run(ctx context.Context, rd reader) error {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	prefix := []byte{tagData}
	c := newCursor(rd.db, prefix)
	defer c.close()
	visit := func(r record) (bool, error) {
		if r.stamp <= s.discard && r.deleted() {
			return false, nil
		}
		return r.stamp > s.discard, s.note(c.key, r)
	}
	for c.seek(prefix); c.valid; c.nextKey() {
		if _, err := eachVersion(rd.db, c, newestStamp, visit); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return c.err
}

func (s *survey) note(storedKey []byte, r record) error {
	s.size.add(storedKey, len(r.body))
	switch {
	case r.has(flagRef | flagFiled):
		ref, err := refOf(storedKey, r)
		if err != nil {
			return err
		}
		s.wanted(ref)
	case r.has(flagBlob):
		b, err := blobOf(storedKey, r)
		if err != nil {
			return err
		}
		s.blobs[b] = true
		s.size.bytes += int64(b.size)
	}
	return nil
}

// tableSizer estimates what records take in tables. A key is stored there without what it shares with the first of its block.
type tableSizer struct {
	bytes, blockEnd int64
	blockKey        []byte
}

// tableOverhead is what Badger and the record's header add to each record in a table.
const tableOverhead = 20 + recordHeaderBytes

func (t *tableSizer) add(key []byte, bodyBytes int) {
	shared := 0
	if t.bytes >= t.blockEnd {
		t.blockKey, t.blockEnd = append(t.blockKey[:0], key...), t.bytes+blockBytes
	} else {
		for shared < min(len(key), len(t.blockKey)) && key[shared] == t.blockKey[shared] {
			shared++
		}
	}
	t.bytes += int64(len(key) - shared + bodyBytes + tableOverhead)
}
