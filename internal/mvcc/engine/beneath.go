package engine

import (
	"hash/crc32"
	"maps"
	"slices"
)

// Badger purges a tombstone when no lower level has its key, because it takes all that lies beneath
// the tombstone to have been written before it. An older version that was written later, as those
// of a snapshot are, can still be in a higher level, and would come back. So a Write that puts
// a record beneath tombstones writes those again, which keeps them from sinking ahead of it.

// tombstoneFilter finds the records that may lie beneath a tombstone, without a read.
type tombstoneFilter struct {
	// newest has, for each hash of a Badger key, the stamp of the newest tombstone that was noted.
	newest [1 << 16]stamp
	// suspects has the Badger keys that the current Write may have put a record beneath a tombstone of, and its lowest stamp.
	suspects map[string]stamp
}

func (f *tombstoneFilter) slot(key []byte) *stamp {
	return &f.newest[crc32.Checksum(key, castagnoli)%uint32(len(f.newest))]
}

func (f *tombstoneFilter) noteTombstone(key []byte, s stamp) {
	slot := f.slot(key)
	*slot = max(*slot, s)
}

// noteRecord ignores a tombstone at or below the discard point, which Badger may have purged already.
func (f *tombstoneFilter) noteRecord(key []byte, s, discard stamp) {
	if *f.slot(key) <= max(s, discard) {
		return
	}
	if f.suspects == nil {
		f.suspects = map[string]stamp{}
	}
	if lowest, known := f.suspects[string(key)]; !known || s < lowest {
		f.suspects[string(key)] = s
	}
}

// addVersioned is add for a record of a versioned key, or of one of its segments.
func (w *writer) addVersioned(key []byte, rec record) {
	if rec.isTombstone() {
		w.tombstones.noteTombstone(key, rec.stamp)
	} else {
		w.tombstones.noteRecord(key, rec.stamp, w.discardStamp())
	}
	w.add(key, rec)
}

// repeatTombstones ends a Write. It adds again each tombstone that the Write has put a record beneath.
func (w *writer) repeatTombstones() {
	suspects := w.tombstones.suspects
	if len(suspects) == 0 {
		return
	}
	w.tombstones.suspects = nil
	w.commit()
	for _, name := range slices.Sorted(maps.Keys(suspects)) {
		key, lowest := []byte(name), suspects[name]
		_, err := eachRecord(w.db, key, newestStamp, func(r record) (bool, error) {
			if r.stamp > lowest && r.isTombstone() {
				w.reserve(1, len(key)+len(r.body))
				w.add(key, r)
			}
			return r.stamp > lowest && w.err == nil, nil
		})
		w.noteReadError(err)
	}
}
