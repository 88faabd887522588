package engine

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"runtime/debug"
	"slices"
)

const (
	// segmentBytes is the size at which a Badger key takes no more versions.
	segmentBytes = 1 << 20
	// The writer keeps no count for each key. It measures the key that it is writing this many times,
	// on average, in each segment's worth of bytes. So each key is measured as often, whatever else is written.
	samplesPerSegment = 4
	// A longer key counts as maxCountedKeyBytes. Its forwards are as long as its versions, and so have to be far fewer.
	maxCountedKeyBytes = 1 << 10
)

// segment has a key's versions in [from, to). The zero value is the key itself.
type segment struct {
	id       segmentID
	from, to stamp
}

// spreader is the writer's state for choosing between a key and its segments. See segment.go.
type spreader struct {
	// spread has every stored key that has a segment, and the segment that it was last written to, if any.
	spread map[string]segment
	// untilSample is the bytes to be written before the next key is measured.
	untilSample int
	// fullBytes is segmentBytes, and random draws the samples. Tests replace both.
	fullBytes int
	random    *rand.Rand
}

func newSpreader() spreader {
	return spreader{spread: map[string]segment{}, fullBytes: segmentBytes, random: rand.New(rand.NewPCG(rand.Uint64(), 0))}
}

// place says where a version of w.key belongs. If starts is set, the version is to begin
// a new segment, which takes over from the one that is returned and ends where that does.
func (w *writer) place(rec record, bytes int) (in segment, starts bool, err error) {
	w.untilSample -= bytes
	sample := w.untilSample <= 0 && !rec.deleted()
	last, isSpread := w.spread[string(w.key)]
	switch {
	case sample:
		w.untilSample = w.random.IntN(2 * w.fullBytes / samplesPerSegment)
	case !isSpread, last.from <= rec.stamp && rec.stamp < last.to:
		return last, false, nil
	}

	// If this fails, so does the Write, wherever the version is placed.
	w.commit()
	in, exists, err := w.locate(rec.stamp)
	switch {
	case err != nil:
		// The version goes to the key itself, where it would hide later ones in the last segment.
		if isSpread {
			w.spread[string(w.key)] = segment{}
		}
		return segment{}, false, err
	case in.id != 0:
		w.spread[string(w.key)] = in
		// An earlier run may have closed the segment, and a replay does not do that again.
		if in.to != newestStamp {
			w.tombstones.noteTombstone(segmentKey(w.key, in.id), in.to)
		}
		if sample {
			starts, err = w.isFull(segmentKey(w.key, in.id), rec.stamp)
		}
	case exists || rec.deleted():
	case isSpread:
		starts = true
	default:
		starts, err = w.isFull(w.key, newestStamp)
	}
	return in, starts && err == nil, err
}

// locate returns the segment of w.key that covers a stamp. If there is none, the result
// still ends at the key's next record, and exists says whether the key has one at s.
func (w *writer) locate(s stamp) (in segment, exists bool, err error) {
	in.to = newestStamp
	_, err = eachRecord(w.db, w.key, newestStamp, func(r record) (bool, error) {
		if r.stamp > s {
			in.to = r.stamp
			return true, nil
		}
		if exists = r.stamp == s; r.has(flagForward) {
			in.id, in.from = r.segment(), r.stamp
		}
		return false, nil
	})
	return in, exists, err
}

// isFull reports whether a Badger key has a segment's worth above the discard point, and no version from limit on.
func (w *writer) isFull(key []byte, limit stamp) (bool, error) {
	size, discard := 0, w.discardStamp()
	_, err := eachRecord(w.db, key, newestStamp, func(r record) (bool, error) {
		switch {
		case r.stamp <= discard:
			return false, nil
		case r.stamp >= limit:
			// What closes a segment does not count, or the search could end before it has seen a version.
			return r.isTombstone(), nil
		}
		size += min(len(key), maxCountedKeyBytes) + len(r.body) + recordOverhead
		return size < w.fullBytes, nil
	})
	return size >= w.fullBytes, err
}

// addTo adds a version of w.key to a segment, or to the key itself.
func (w *writer) addTo(id segmentID, rec record) {
	key := w.key
	if id != 0 {
		key = segmentKey(w.key, id)
		if rec.deleted() {
			rec.flags |= flagKept
		}
	}
	w.reserve(1, len(key)+len(rec.body))
	w.addVersioned(key, rec)
}

// startSegment makes rec the first version of a new segment. It commits that before the
// forward is added, because readers see the records of one request appear in any order.
func (w *writer) startSegment(previous segment, rec record) {
	next := segment{segmentID(w.ticket()), rec.stamp, previous.to}
	w.addTo(next.id, rec)
	w.commit()
	w.addVersioned(w.key, forwardTo(next.id, next.from))
	if previous.id != 0 {
		w.closeSegment(w.key, previous.id, next.from)
	}
	if next.to != newestStamp {
		w.closeSegment(w.key, next.id, next.to)
	}
	w.spread[string(w.key)] = next
}

func (w *writer) closeSegment(storedKey []byte, id segmentID, at stamp) {
	w.addVersioned(segmentKey(storedKey, id), record{stamp: at, flags: flagDeleted})
}

// findSegments fills w.spread, and closes any segment that a crash has cut off from its forward.
func (w *writer) findSegments() error {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	c := newCursor(w.db, []byte{tagSegment})
	defer c.close()
	for c.seek([]byte{tagSegment, 0}); c.valid; c.nextKey() {
		storedKey, id := splitSegmentKey(c.key)
		w.spread[string(storedKey)] = segment{}
		if c.record.isTombstone() {
			continue
		}
		newest, ok, err := lookup(w.db, storedKey, newestStamp)
		if err != nil {
			return err
		}
		if !ok || !newest.has(flagForward) || newest.segment() != id {
			w.reserve(1, len(c.key))
			w.closeSegment(storedKey, id, c.record.stamp+1)
		}
	}
	if c.err != nil {
		return c.err
	}
	// Nothing need wait for these to be flushed, since the next open would write them again.
	w.commit()
	return w.err
}

// tidySegments frees the last segment of each deleted key, and forgets the keys that have no more segments.
func (w *writer) tidySegments() error {
	w.mu.Lock()
	keys := slices.Collect(maps.Keys(w.spread))
	w.mu.Unlock()
	for _, key := range keys {
		if err := w.tidy([]byte(key)); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) tidy(storedKey []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	var open segmentID
	isNewest := true
	noForward, err := eachRecord(w.db, storedKey, newestStamp, func(r record) (bool, error) {
		if isNewest && r.has(flagForward) {
			open = r.segment()
		}
		isNewest = false
		return !r.has(flagForward), nil
	})
	if noForward {
		delete(w.spread, string(storedKey))
	}
	if open == 0 || err != nil {
		return err
	}
	var last record
	_, err = eachInSegment(w.db, storedKey, open, newestStamp, func(r record) (bool, error) {
		last = record{r.stamp, r.flags &^ flagKept, bytes.Clone(r.body)}
		return false, nil
	})
	if err != nil || !last.deleted() {
		return err
	}
	// The deletion is repeated as a tombstone of the key itself, which takes the forward with it.
	w.addVersioned(storedKey, last)
	w.closeSegment(storedKey, open, last.stamp+1)
	w.spread[string(storedKey)] = segment{}
	_, err = w.finish()
	return err
}
