package engine

import "bytes"

// doomed is a record that Erase has found.
type doomed struct {
	key    []byte
	stamp  stamp
	newest bool
}

// Erase implements Engine. It takes a segment whole, and so may go beyond the limit.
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
	err = b.walk(r, func(key []byte, c *cursor) (bool, error) {
		storedKey := bytes.Clone(c.key)
		for newest := true; newest || c.older(); newest = false {
			if budget <= 0 {
				resume = bytes.Clone(key)
				return false, nil
			}
			before := len(found)
			if c.record.has(flagForward) {
				// The segment goes first, so that no crash leaves it without its forward.
				if found, err = b.appendSegment(found, segmentKey(storedKey, c.record.segment())); err != nil {
					return false, err
				}
			}
			if !c.record.deleted() {
				found = append(found, doomed{storedKey, c.record.stamp, newest})
			} else if !firstKey {
				budget--
			}
			budget -= len(found) - before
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

func (rd reader) appendSegment(found []doomed, key []byte) ([]doomed, error) {
	newest := true
	_, err := eachRecord(rd.db, key, newestStamp, func(r record) (bool, error) {
		if !r.isTombstone() {
			found = append(found, doomed{key, r.stamp, newest})
		}
		newest = false
		return true, nil
	})
	return found, err
}

// erase replaces each record with a deletion, which frees its value whatever
// the discard point. Badger does not promise which of two records with one
// stamp wins, so a deletion above the newest makes sure that all go in the end.
func (w *writer) erase(found []doomed) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, d := range found {
		w.reserve(2, 2*len(d.key))
		if d.newest {
			w.add(d.key, record{stamp: d.stamp + 1, flags: flagDeleted})
		}
		if d.stamp >= firstVersioned {
			w.add(d.key, record{stamp: d.stamp, flags: flagDeleted})
		}
	}
	_, err := w.finish()
	return err
}
