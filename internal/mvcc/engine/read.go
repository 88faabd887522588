package engine

import (
	"errors"
	"fmt"

	"github.com/dgraph-io/badger/v4"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
)

// reader turns records into entries.
type reader struct {
	db     *badger.DB
	values *valuefile.Set
}

// Get implements Engine.
func (b *Badger) Get(space Space, key []byte, at Version) (Entry, bool, error) {
	if !b.inUse.TryRLock() {
		return Entry{}, false, ErrClosed
	}
	defer b.inUse.RUnlock()
	storedKey := appendDataKey(make([]byte, 0, dataHeaderBytes+len(key)), space, key)
	rec, ok, err := lookupVersion(b.db, storedKey, stampOf(at))
	if !ok {
		return Entry{}, false, err
	}
	e := Entry{Space: space, Key: key}
	if ok, err = b.fill(&e, storedKey, rec); !ok {
		return Entry{}, false, err
	}
	return e, true, nil
}

// fill completes an entry that has only its space and key. It returns false for a version that has been discarded.
func (rd reader) fill(e *Entry, storedKey []byte, rec record) (bool, error) {
	e.Version, e.Deleted = rec.stamp.version(), rec.deleted()
	if e.Deleted {
		return true, nil
	}
	payload, ok, err := rd.payload(storedKey, rec)
	// Nothing holds an unversioned payload for its readers. Each round here means
	// that the key was replaced, flushed and collected during the one before.
	for !ok && err == nil && e.Version == Unversioned {
		if rec, ok, err = lookup(rd.db, storedKey, newestStamp); !ok {
			break
		}
		payload, ok, err = rd.payload(storedKey, rec)
	}
	if ok {
		err = parsePayload(e, storedKey, payload, rec.flags)
	}
	return ok && err == nil, err
}

// payload returns false if the record's payload was kept elsewhere, and has been freed.
func (rd reader) payload(storedKey []byte, rec record) (payload []byte, ok bool, err error) {
	switch {
	case rec.has(flagBlob):
		payload, err = readBlob(rd.db, storedKey, rec)
	case rec.has(flagFiled):
		var ref Ref
		if ref, err = refOf(storedKey, rec); err == nil {
			payload, err = rd.values.Read(ref, appendOwner(nil, storedKey, rec.stamp))
		}
	default:
		return rec.body, true, nil
	}
	switch {
	case errors.Is(err, ErrDiscarded):
		return nil, false, rd.checkReplaced(storedKey, rec)
	case errors.Is(err, ErrValueDamaged):
		// More than a value is lost, so Mend cannot help.
		return nil, false, damaged(storedKey, err.Error())
	default:
		return payload, err == nil, valueFileError(err)
	}
}

// checkReplaced reports damage unless rec had a reason to lose its payload.
func (rd reader) checkReplaced(storedKey []byte, rec record) error {
	newest, ok, err := lookupVersion(rd.db, storedKey, newestStamp)
	if ok && newest.stamp == rec.stamp {
		return damaged(storedKey, "a large value is missing")
	}
	return err
}

// valueFileError makes damage to a whole value file an ErrDamaged.
func valueFileError(err error) error {
	if errors.Is(err, valuefile.ErrBadFile) {
		return fmt.Errorf("%w: %w", err, ErrDamaged)
	}
	return err
}

func ownerOf(e *Entry) []byte {
	owner := appendDataKey(make([]byte, 0, dataHeaderBytes+len(e.Key)+8), e.Space, e.Key)
	return appendOwner(owner[:0], owner, stampOf(e.Version))
}

// Load implements Engine.
func (b *Badger) Load(e Entry) ([]byte, error) {
	if !b.inUse.TryRLock() {
		return nil, ErrClosed
	}
	defer b.inUse.RUnlock()
	value, err := b.values.Read(e.Ref, ownerOf(&e))
	return value, valueFileError(err)
}

// Scan implements Engine.
func (b *Badger) Scan(r Range, at Version, visit func(Entry) bool) error {
	if !b.inUse.TryRLock() {
		return ErrClosed
	}
	defer b.inUse.RUnlock()
	return b.walk(r, func(key []byte, c *cursor) (bool, error) {
		rec, ok, err := visibleRecord(b.db, c, stampOf(at))
		if !ok {
			return true, err
		}
		e := Entry{Space: r.Space, Key: key}
		ok, err = b.fill(&e, c.key, rec)
		return !ok || visit(e), err
	})
}

// visibleRecord is lookupVersion for the key at c, and usually cheaper.
func visibleRecord(db *badger.DB, c *cursor, upTo stamp) (record, bool, error) {
	for range stepsPerSeek {
		if c.record.stamp <= upTo {
			if c.record.has(flagForward) {
				break
			}
			return c.record, !c.record.deleted(), nil
		}
		if !c.older() {
			return record{}, false, nil
		}
	}
	return lookupVersion(db, c.key, upTo)
}

// History implements Engine.
func (b *Badger) History(r Range, at Version, visit func(Entry) bool) error {
	if !b.inUse.TryRLock() {
		return ErrClosed
	}
	defer b.inUse.RUnlock()
	return b.walk(r, func(key []byte, c *cursor) (bool, error) {
		return eachVersion(b.db, c, stampOf(at), func(rec record) (bool, error) {
			e := Entry{Space: r.Space, Key: key}
			ok, err := b.fill(&e, c.key, rec)
			return !ok || visit(e), err
		})
	})
}
