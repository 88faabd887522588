package watch

import (
	"bytes"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// index finds the subscriptions whose span holds a key. It keeps each in one of three
// structures, by the shape of its span, so that the cost of a match depends on the
// subscriptions that match and hardly on the rest. The zero index is empty.
type index struct {
	all map[*subscription]*entry
	// keys has the watches of a single key, prefixes those of a prefix, and ranges all others.
	keys     map[string]entries
	prefixes trie
	ranges   *interval
	// added counts the subscriptions ever added, and gives entries their serial.
	added uint64
}

// entry is a subscription's place in the index.
type entry struct {
	sub  *subscription
	span mvcc.Span
	// serial orders the intervals that have the same start.
	serial uint64
	// slot is the entry's position in the entries that hold it, if it is a key or a prefix.
	slot int
}

// entries is an unordered set. It is a slice, so that it is quick to go through,
// and each entry knows its slot, so that a removal takes constant time.
type entries []*entry

func (s entries) with(e *entry) entries {
	e.slot = len(s)
	return append(s, e)
}

func (s entries) without(e *entry) entries {
	last := len(s) - 1
	s[last].slot = e.slot
	s[e.slot] = s[last]
	s[last] = nil
	return s[:last]
}

func (s entries) each(visit func(*subscription)) {
	for _, e := range s {
		visit(e.sub)
	}
}

func (x *index) add(sub *subscription) {
	if x.all == nil {
		x.all, x.keys = map[*subscription]*entry{}, map[string]entries{}
	}
	x.added++
	e := &entry{sub: sub, span: sub.watcher.span, serial: x.added}
	x.all[sub] = e
	switch start := e.span.Start; {
	case e.span.Single():
		x.keys[string(start)] = x.keys[string(start)].with(e)
	case isPrefix(e.span):
		x.prefixes.add(start, e)
	default:
		x.ranges = x.ranges.with(newInterval(e))
	}
}

// remove takes sub out of the index, if it is there.
func (x *index) remove(sub *subscription) {
	e := x.all[sub]
	if e == nil {
		return
	}
	delete(x.all, sub)
	switch start := e.span.Start; {
	case e.span.Single():
		if rest := x.keys[string(start)].without(e); len(rest) > 0 {
			x.keys[string(start)] = rest
		} else {
			delete(x.keys, string(start))
		}
	case isPrefix(e.span):
		x.prefixes.remove(start, e)
	default:
		x.ranges = x.ranges.without(e)
	}
}

// match visits each subscription whose span holds key. visit must not change the index.
func (x *index) match(key []byte, visit func(*subscription)) {
	x.keys[string(key)].each(visit)
	x.prefixes.match(key, visit)
	x.ranges.match(key, visit)
}

// isPrefix reports whether span is exactly the keys that begin with its start.
func isPrefix(span mvcc.Span) bool {
	n := len(span.Start)
	for n > 0 && span.Start[n-1] == 0xff {
		n--
	}
	if len(span.End) != n {
		return false
	}
	return n == 0 || span.End[n-1] == span.Start[n-1]+1 && bytes.HasPrefix(span.End, span.Start[:n-1])
}
