package engine

import (
	"bytes"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/dgraph-io/badger/v4"
)

// stepsPerSeek is about how many records can be stepped over for the price of one seek.
const stepsPerSeek = 12

// catchDamage turns Badger's panic over a malformed block into an error, and
// under debug.SetPanicOnFault a bad sector's signal too. It must not be deferred
// around a caller's code.
func catchDamage(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("reading a table: %.200q: %w", fmt.Sprint(cause), ErrDamaged)
	}
}

// readItem returns a record whose body lasts until the item is reused: Badger
// hands out a copy that belongs to the item.
func readItem(item *badger.Item) (r record, err error) {
	err = item.Value(func(value []byte) error {
		r, err = parseRecord(item.Key(), stamp(item.Version()), value)
		return err
	})
	return r, err
}

// lookup returns the newest record of a stored key up to a stamp, unless that
// is a deletion. The caller owns its body.
func lookup(db *badger.DB, key []byte, upTo stamp) (r record, ok bool, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer catchDamage(&err)
	// A managed transaction that only reads holds nothing that needs releasing.
	item, err := db.NewTransactionAt(uint64(upTo), false).Get(key)
	if errors.Is(err, badger.ErrKeyNotFound) {
		return record{}, false, nil
	}
	if err != nil {
		return record{}, false, fmt.Errorf("reading stored key %.80q: %w", key, err)
	}
	r, err = readItem(item)
	return r, err == nil && !r.deleted(), err
}

// cursor goes through the stored keys with a prefix, and each key's records
// from the newest. It asks Badger to hide nothing, because Badger skips what
// it hides one record at a time and knows no end to stop at. Every record it
// touches is checked, since a damaged one may only seem not to be wanted.
type cursor struct {
	it    *badger.Iterator
	valid bool
	err   error
	// key is the stored key being visited. Once left is set, the iterator and
	// record are already at the one after it.
	key    []byte
	left   bool
	record record
}

func newCursor(db *badger.DB, prefix []byte) *cursor {
	txn := db.NewTransactionAt(uint64(newestStamp), false)
	return &cursor{it: txn.NewIterator(badger.IteratorOptions{AllVersions: true, Prefix: prefix})}
}

func (c *cursor) close() { c.it.Close() }

// seek goes to the first stored key at or after key.
func (c *cursor) seek(key []byte) {
	c.move(key)
	c.enterKey()
}

// older goes to the key's next record, if it has one.
func (c *cursor) older() bool {
	if !c.left {
		c.move(nil)
		c.left = !c.valid || !bytes.Equal(c.it.Item().Key(), c.key)
	}
	return !c.left
}

func (c *cursor) nextKey() {
	for range stepsPerSeek {
		if !c.older() {
			c.enterKey()
			return
		}
	}
	c.seek(append(c.key, 0))
}

func (c *cursor) enterKey() {
	c.left = !c.valid
	if c.valid {
		c.key = append(c.key[:0], c.it.Item().Key()...)
	}
}

// move seeks to target, or steps if there is none.
func (c *cursor) move(target []byte) {
	c.valid = false
	if c.err != nil {
		return
	}
	defer catchDamage(&c.err)
	if target == nil {
		c.it.Next()
	} else {
		c.it.Seek(target)
	}
	if c.it.Valid() {
		c.record, c.err = readItem(c.it.Item())
		c.valid = c.err == nil
	}
}
