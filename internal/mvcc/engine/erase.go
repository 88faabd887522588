package engine

import "bytes"

// doomed is a version that Erase has found.
type doomed struct {
	key    []byte
	stamp  stamp
	blob   blob
	newest bool
}

// Erase implements Engine.
func (b *Badger) Erase(r Range, limit int) (resume []byte, err error) {
	if !b.inUse.TryRLock() {
		return nil, ErrClosed
	}
	defer b.inUse.RUnlock()
	if err := b.health.awaitRoom(); err != nil {
		return nil, err
	}
	var found []doomed
	// Deletions count, to bound the work, but not those of the first key,
	// which an earlier call may have left there.
	budget, firstKey := max(limit, 1), true
	err = walk(b.db, r, func(key []byte, c *cursor) (bool, error) {
		storedKey := bytes.Clone(c.key)
		for newest := true; newest || c.older(); newest = false {
			if budget == 0 {
				resume = bytes.Clone(key)
				return false, nil
			}
			if !c.record.deleted() {
				held, err := blobOf(storedKey, c.record)
				if err != nil {
					return false, err
				}
				found = append(found, doomed{storedKey, c.record.stamp, held, newest})
			}
			if !c.record.deleted() || !firstKey {
				budget--
			}
			if c.record.stamp < firstVersioned {
				break
			}
		}
		firstKey = false
		return true, nil
	})
	if err == nil && len(found) > 0 {
		err = b.writer.erase(found)
		b.erasures.Add(1)
	}
	if err != nil {
		return nil, err
	}
	return resume, nil
}

// erase replaces each version with a deletion, which frees its value whatever
// the discard point. Badger does not promise which of two records with one
// stamp wins, so a deletion above the newest makes sure that all go in the end.
func (w *writer) erase(found []doomed) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, d := range found {
		w.reserve(2+d.blob.records(), 2*len(d.key)+d.blob.records()*chunkKeyBytes)
		if d.newest {
			w.add(d.key, record{stamp: d.stamp + 1, flags: flagDeleted})
			delete(w.blobs, string(d.key))
		}
		if d.stamp >= firstVersioned {
			w.add(d.key, record{stamp: d.stamp, flags: flagDeleted})
		}
		if d.blob.size > 0 {
			w.free(d.blob, w.ticket())
		}
	}
	_, err := w.finish()
	return err
}
