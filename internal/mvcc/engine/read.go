package engine

import "github.com/dgraph-io/badger/v4"

// Get implements Engine.
func (b *Badger) Get(space Space, key []byte, at Version) (Entry, bool, error) {
	if !b.inUse.TryRLock() {
		return Entry{}, false, ErrClosed
	}
	defer b.inUse.RUnlock()
	storedKey := appendDataKey(make([]byte, 0, dataHeaderBytes+len(key)), space, key)
	rec, ok, err := lookup(b.db, storedKey, stampOf(at))
	if !ok {
		return Entry{}, false, err
	}
	return readEntry(b.db, space, key, storedKey, rec)
}

// readEntry returns false for a version that has been discarded.
func readEntry(db *badger.DB, space Space, key, storedKey []byte, rec record) (Entry, bool, error) {
	e := Entry{Space: space, Key: key, Version: rec.stamp.version(), Deleted: rec.deleted()}
	if e.Deleted {
		return e, true, nil
	}
	payload, ok, err := readPayload(db, storedKey, rec)
	// Nothing holds an unversioned blob for its readers. Each round here means
	// that the key was replaced, flushed and compacted during the one before.
	for !ok && err == nil && e.Version == Unversioned {
		if rec, ok, err = lookup(db, storedKey, newestStamp); !ok {
			break
		}
		payload, ok, err = readPayload(db, storedKey, rec)
	}
	if !ok {
		return Entry{}, false, err
	}
	_, e.Value, err = splitPayload(storedKey, payload)
	return e, err == nil, err
}

// Scan implements Engine.
func (b *Badger) Scan(r Range, at Version, visit func(Entry) bool) error {
	if !b.inUse.TryRLock() {
		return ErrClosed
	}
	defer b.inUse.RUnlock()
	return walk(b.db, r, func(key []byte, c *cursor) (bool, error) {
		rec, ok, err := visibleRecord(b.db, c, stampOf(at))
		if !ok {
			return true, err
		}
		e, ok, err := readEntry(b.db, r.Space, key, c.key, rec)
		return !ok || visit(e), err
	})
}

// visibleRecord is lookup for the key at c, and usually cheaper.
func visibleRecord(db *badger.DB, c *cursor, upTo stamp) (record, bool, error) {
	for range stepsPerSeek {
		if c.record.stamp <= upTo {
			return c.record, !c.record.deleted(), nil
		}
		if !c.older() {
			return record{}, false, nil
		}
	}
	return lookup(db, c.key, upTo)
}

// History implements Engine.
func (b *Badger) History(r Range, at Version, visit func(Entry) bool) error {
	if !b.inUse.TryRLock() {
		return ErrClosed
	}
	defer b.inUse.RUnlock()
	return walk(b.db, r, func(key []byte, c *cursor) (bool, error) {
		for newest := true; newest || c.older(); newest = false {
			unversioned := c.record.stamp < firstVersioned
			if c.record.stamp > stampOf(at) {
				continue
			}
			if unversioned && c.record.deleted() {
				break
			}
			e, ok, err := readEntry(b.db, r.Space, key, c.key, c.record)
			if err != nil || ok && !visit(e) {
				return false, err
			}
			if unversioned {
				break
			}
		}
		return true, nil
	})
}
