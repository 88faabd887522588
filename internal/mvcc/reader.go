package mvcc

import "bytes"

// Detail says how much of each version a scan needs.
type Detail bool

// A version without its value still knows its Size.
const (
	WithValues    Detail = true
	WithoutValues Detail = false
)

// Reader reads keys as they were at a revision. It never returns a deletion,
// and the caller may keep what it gets.
type Reader interface {
	Get(key []byte, at Revision) (KeyValue, bool, error)
	// Scan visits the keys of span in ascending order until visit returns false.
	Scan(span Span, at Revision, detail Detail, visit func(KeyValue) bool) error
	// Count returns tallies that tile span.
	Count(span Span, at Revision) ([]KeyCount, error)
}

// KeyCount is the number of keys in a span. AsOf is below the revision asked for
// if the reader does not hold the latest writes.
type KeyCount struct {
	Span Span
	Keys int64
	AsOf Revision
}

// Overlay reads Base with Tail laid over it. Base must hold every write up to
// BaseAt that Tail does not; it is not read above that.
type Overlay struct {
	Tail   *Tail
	Base   Reader
	BaseAt Revision
}

// Get implements Reader.
func (o *Overlay) Get(key []byte, at Revision) (KeyValue, bool, error) {
	if w := o.Tail.get(key, at); w != nil {
		if w.Deleted() {
			return KeyValue{}, false, nil
		}
		return w.KeyValue, true, nil
	}
	return o.Base.Get(key, min(at, o.BaseAt))
}

// Scan implements Reader.
func (o *Overlay) Scan(span Span, at Revision, detail Detail, visit func(KeyValue) bool) error {
	next, wanted := o.Tail.first(span, at), true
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
			if takeNext(); order == 0 {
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

// Count implements Reader. Its tallies are as of at.
func (o *Overlay) Count(span Span, at Revision) ([]KeyCount, error) {
	tallies, err := o.Base.Count(span, min(at, o.BaseAt))
	for i := range tallies {
		tally := &tallies[i]
		for w := range o.Tail.Writes(tally.Span) {
			if tally.AsOf < w.Modified && w.Modified <= at {
				tally.Keys += w.growth()
			}
		}
		tally.AsOf = at
	}
	return tallies, err
}

// each is Scan, with the much cheaper Get for a span of one key.
func each(r Reader, span Span, at Revision, detail Detail, visit func(KeyValue) bool) error {
	if span.Empty() {
		return nil
	}
	if !span.Single() {
		return r.Scan(span, at, detail, visit)
	}
	kv, found, err := r.Get(span.Start, at)
	if found && err == nil {
		visit(kv)
	}
	return err
}

// count needs a reader that holds every write up to at.
func count(r Reader, span Span, at Revision) (keys int64, err error) {
	if span.Empty() || span.Single() {
		err = each(r, span, at, WithoutValues, func(KeyValue) bool { keys++; return true })
		return keys, err
	}
	tallies, err := r.Count(span, at)
	for _, tally := range tallies {
		keys += tally.Keys
	}
	return keys, err
}

// Snapshot is the keys at one revision, with the history before it.
type Snapshot struct {
	Reader    Reader
	Revision  Revision
	Compacted Revision
	// Meter, if not nil, is told what reading and answering take.
	Meter Meter
}

// resolve turns the revision that a request names into the one to read.
func (s Snapshot) resolve(requested int64) (Revision, error) {
	switch at := Revision(requested); {
	case at <= 0:
		return s.Revision, nil
	case at > s.Revision:
		return 0, ErrFutureRevision
	case at < s.Compacted:
		return 0, ErrCompacted
	default:
		return at, nil
	}
}
