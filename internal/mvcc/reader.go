package mvcc

import "bytes"

// Detail says whether a read needs the values.
type Detail bool

// A version that is read without its value still knows its Size. A Reader may return the value anyway.
const (
	WithValues    Detail = true
	WithoutValues Detail = false
)

// Reader reads keys as they were at a revision. It never returns a deletion,
// and the caller may keep what it gets.
type Reader interface {
	// Get returns key as it was at a revision, and whether it existed then.
	Get(key []byte, at Revision, detail Detail) (KeyValue, bool, error)
	// Scan visits the keys of span in ascending order until visit returns false.
	Scan(span Span, at Revision, detail Detail, visit func(KeyValue) bool) error
	// Count returns counts whose spans together are exactly span.
	Count(span Span, at Revision) ([]KeyCount, error)
}

// KeyCount is the number of keys in a span as of a revision. AsOf is below the revision that
// was asked for if the reader does not hold the latest writes. An Overlay adds the difference
// from its tail.
type KeyCount struct {
	Span Span
	Keys int64
	AsOf Revision
}

// Overlay is a Reader that lays Tail over Base. A key's version in the tail, which may be a
// deletion, hides whatever Base has for that key. This is how a read sees committed writes
// that have not reached a Store yet.
//
// Base must hold every write up to BaseAt that Tail does not. It is never read above BaseAt.
type Overlay struct {
	Tail   *Tail
	Base   Reader
	BaseAt Revision
}

// Get implements Reader.
func (o *Overlay) Get(key []byte, at Revision, detail Detail) (KeyValue, bool, error) {
	if w := o.Tail.get(key, at); w != nil {
		if w.Deleted() {
			return KeyValue{}, false, nil
		}
		return w.KeyValue, true, nil
	}
	return o.Base.Get(key, min(at, o.BaseAt), detail)
}

// Scan implements Reader. It merges the tail's keys into the scan of the base.
func (o *Overlay) Scan(span Span, at Revision, detail Detail, visit func(KeyValue) bool) error {
	// next is the tail's lowest key that is not yet merged, and wanted is false once visit has asked to stop.
	next := o.Tail.first(span, at)
	wanted := true
	takeNext := func() {
		wanted = next.Deleted() || visit(next.KeyValue)
		next = o.Tail.first(span.After(next.Key), at)
	}
	err := o.Base.Scan(span, min(at, o.BaseAt), detail, func(kv KeyValue) bool {
		for wanted && next != nil {
			order := bytes.Compare(next.Key, kv.Key)
			if order > 0 {
				break
			}
			takeNext()
			if order == 0 {
				// The tail's version hides the base's.
				return wanted
			}
		}
		wanted = wanted && visit(kv)
		return wanted
	})
	for err == nil && wanted && next != nil {
		takeNext()
	}
	return err
}

// Count implements Reader. It corrects each of the base's counts by the later creations and
// deletions in the tail, so all that it returns are as of at.
func (o *Overlay) Count(span Span, at Revision) ([]KeyCount, error) {
	counts, err := o.Base.Count(span, min(at, o.BaseAt))
	for i := range counts {
		counted := &counts[i]
		for w := range o.Tail.Writes(counted.Span) {
			if counted.AsOf < w.Modified && w.Modified <= at {
				counted.Keys += w.keyDelta()
			}
		}
		counted.AsOf = at
	}
	return counts, err
}
