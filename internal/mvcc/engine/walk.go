package engine

import (
	"bytes"
	"crypto/sha256"
	"runtime/debug"
	"slices"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// maxSortBytes bounds the long keys that one walk holds. A larger group takes several passes.
const maxSortBytes = 16 << 20

// keyVisitor is called with c at the key's newest record, and may move it to older ones.
type keyVisitor func(key []byte, c *cursor) (more bool, err error)

// walk visits the keys of r in order.
func (rd reader) walk(r Range, visit keyVisitor) error {
	if !r.endsAfter(r.Start) {
		return nil
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	c := newCursor(rd.db, appendBound(nil, r.Space, r.sharedPrefix()))
	defer c.close()
	more, err := true, error(nil)
	for c.seek(appendBound(nil, r.Space, r.Start)); c.valid; {
		key := c.key[dataHeaderBytes:min(len(c.key), longKeyGroupBytes)]
		if !r.endsAfter(key) {
			break
		}
		long := isLong(c.key)
		if long {
			more, err = rd.walkGroup(r, c, visit)
		} else if len(r.Start) <= maxPlainKey || r.contains(key) {
			more, err = visit(key, c)
		}
		if !more || err != nil {
			break
		}
		if !long {
			c.nextKey()
		}
	}
	if err != nil {
		return err
	}
	return c.err
}

func (r Range) endsAfter(key []byte) bool { return len(r.End) == 0 || bytes.Compare(key, r.End) < 0 }

func (r Range) contains(key []byte) bool {
	return bytes.Compare(key, r.Start) >= 0 && r.endsAfter(key)
}

// sharedPrefix starts every key of r. It lets Badger leave most tables out of an iterator.
func (r Range) sharedPrefix() []byte {
	n := 0
	for n < len(r.Start) && n < len(r.End) && r.Start[n] == r.End[n] {
		n++
	}
	if n < len(r.Start) && len(r.End) == n+1 && r.End[n] == r.Start[n]+1 {
		n++
	}
	return r.Start[:n]
}

// walkGroup visits the group of long keys that c has reached, which are stored
// in the order of their hashes, and leaves c after it.
func (rd reader) walkGroup(r Range, c *cursor, visit keyVisitor) (bool, error) {
	group := slices.Clip(bytes.Clone(c.key[:longKeyGroupBytes]))
	for complete := false; !complete; {
		var keys [][]byte
		var err error
		if keys, complete, err = rd.firstLongKeys(r, c, group); err != nil {
			return false, err
		}
		for _, key := range keys {
			if c.seek(appendDataKey(nil, r.Space, key)); !c.valid {
				return false, c.err
			}
			if more, err := visit(key, c); !more || err != nil {
				return false, err
			}
		}
		if !complete {
			r.Start = append(keys[len(keys)-1], 0)
		}
	}
	c.seek(append(group, bytes.Repeat([]byte{0xff}, sha256.Size+1)...))
	return true, nil
}

// firstLongKeys returns, in order, the smallest keys of the group that are in r.
func (rd reader) firstLongKeys(r Range, c *cursor, group []byte) (keys [][]byte, complete bool, err error) {
	size, complete := 0, true
	for c.seek(append(group, 0)); c.valid && bytes.HasPrefix(c.key, group); c.nextKey() {
		key, err := rd.fullKey(c)
		if err != nil {
			return nil, false, err
		}
		if key == nil || !r.contains(key) {
			continue
		}
		at, _ := slices.BinarySearchFunc(keys, key, bytes.Compare)
		keys, size = slices.Insert(keys, at, key), size+len(key)
		for size > maxSortBytes && len(keys) > 1 {
			last := len(keys) - 1
			r.End, size, complete = keys[last], size-len(keys[last]), false
			keys = slices.Delete(keys, last, last+1)
		}
	}
	return keys, complete, c.err
}

// fullKey returns the long key at c, or nil if all of its versions were erased or discarded.
func (rd reader) fullKey(c *cursor) (key []byte, err error) {
	_, err = eachVersion(rd.db, c, newestStamp, func(rec record) (bool, error) {
		payload, _, err := rd.payload(c.key, rec)
		if len(payload) == 0 {
			return true, err
		}
		suffix := wire.NewReader(payload).Bytes()
		if len(suffix) == 0 {
			return false, damaged(c.key, "the rest of the key is cut short")
		}
		key = slices.Concat(c.key[dataHeaderBytes:longKeyGroupBytes], suffix)
		return false, nil
	})
	return key, err
}
