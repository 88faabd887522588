package mvcc

import (
	"bytes"
	"hash/crc32"
)

// These bound a RecentKeys to about 20 MiB, and to about 8 MiB with keys like those of Kubernetes.
const (
	minRecentKeys     = 1 << 4
	maxRecentKeys     = 1 << 16
	maxRecentKeyBytes = 256
)

// RecentKeys remembers the latest version of some of the keys that were written lately, without
// its value. That is all that most writes need of a key, so they need not read it. It must be told
// of every write, and what it has is then always the latest. The zero value remembers nothing.
type RecentKeys struct {
	// slots has one place for each key, by its hash. It grows with the number of writes.
	slots  []KeyValue
	writes int
}

func (r *RecentKeys) slot(key []byte) *KeyValue {
	return &r.slots[crc32.Checksum(key, castagnoli)%uint32(len(r.slots))]
}

// Note takes the next write.
func (r *RecentKeys) Note(w *Write) {
	if len(w.Key) > maxRecentKeyBytes {
		return
	}
	if r.writes++; r.writes > len(r.slots) && len(r.slots) < maxRecentKeys {
		r.slots = make([]KeyValue, max(4*len(r.slots), minRecentKeys))
	}
	slot := r.slot(w.Key)
	key := append(slot.Key[:0], w.Key...)
	*slot = w.KeyValue
	slot.Key, slot.Value = key, w.Value.LeftOut()
}

// Fetch is ReadSet.Fetch at the revision of the last write, if the set needs nothing but what is remembered.
func (r *RecentKeys) Fetch(set ReadSet) (f *Fetched, ok bool) {
	for _, s := range set {
		if len(r.slots) == 0 || s.detail == WithValues || !s.Single() || !bytes.Equal(r.slot(s.Start).Key, s.Start) {
			return nil, false
		}
	}
	f = &Fetched{}
	for _, s := range set {
		if kv := *r.slot(s.Start); !kv.Deleted() {
			kv.Key = s.Start
			f.add(kv)
		}
	}
	return f, true
}
