package watch

import (
	"container/list"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// previousBytes bounds a previousCache. Values count as they are stored, which is mostly compressed.
const previousBytes = 32 << 20

// previousCache has the last version that a watcher with prev_kv was given, for the keys that were
// written most recently. That is the prev_kv of the key's next event, which then needs no read.
// The hub's lock guards it. The zero value is empty.
type previousCache struct {
	byKey map[string]*list.Element
	// byAge has a *mvcc.KeyValue for each key, the most recently written first.
	byAge list.List
	bytes int64
}

// replace remembers kv, which must own its bytes, and returns the version just before it if that was
// remembered. The cache is not told of every write, so it goes by the versions' numbers. A deletion has none.
func (c *previousCache) replace(kv *mvcc.KeyValue) (previous *mvcc.KeyValue) {
	element := c.byKey[string(kv.Key)]
	switch {
	case element == nil && kv.Deleted():
		return nil
	case kv.Deleted():
		c.remove(element)
		return nil
	case element == nil:
		if c.byKey == nil {
			c.byKey = map[string]*list.Element{}
		}
		c.byKey[string(kv.Key)] = c.byAge.PushFront(kv)
	default:
		previous, element.Value = element.Value.(*mvcc.KeyValue), kv
		c.bytes -= cachedBytes(previous)
		c.byAge.MoveToFront(element)
	}
	for c.bytes += cachedBytes(kv); c.bytes > previousBytes; {
		c.remove(c.byAge.Back())
	}
	if previous == nil || previous.Created != kv.Created || previous.Version+1 != kv.Version {
		return nil
	}
	return previous
}

func (c *previousCache) remove(element *list.Element) {
	kv := c.byAge.Remove(element).(*mvcc.KeyValue)
	delete(c.byKey, string(kv.Key))
	c.bytes -= cachedBytes(kv)
}

func cachedBytes(kv *mvcc.KeyValue) int64 {
	return kv.StoredSize() + int64(len(kv.Key)) + eventOverhead
}
