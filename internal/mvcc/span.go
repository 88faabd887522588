package mvcc

import "bytes"

// Span is the keys [Start, End). An empty End means no upper bound, so the
// zero Span is every key.
type Span struct{ Start, End []byte }

// SpanOf reads a key and a range_end as etcd does: no end is the key alone, and
// a single zero byte is no upper bound.
func SpanOf(key, rangeEnd []byte) Span {
	switch {
	case len(rangeEnd) == 0:
		return Span{key, successor(key)}
	case len(rangeEnd) == 1 && rangeEnd[0] == 0:
		return Span{Start: key}
	}
	return Span{key, rangeEnd}
}

// successor is the smallest key above key.
func successor(key []byte) []byte { return append(key[:len(key):len(key)], 0) }

// Empty reports whether no key fits in the span.
func (s Span) Empty() bool { return !s.endsAfter(s.Start) }

// Single reports whether Start is the only key that fits in the span.
func (s Span) Single() bool {
	n := len(s.Start)
	return len(s.End) == n+1 && s.End[n] == 0 && bytes.HasPrefix(s.End, s.Start)
}

// Contains reports whether key is in the span.
func (s Span) Contains(key []byte) bool {
	return bytes.Compare(key, s.Start) >= 0 && s.endsAfter(key)
}

// covers reports whether every key of other is in the span.
func (s Span) covers(other Span) bool { return other.Empty() || s.Intersect(other).Equal(other) }

// Equal reports whether the two spans have the same bounds.
func (s Span) Equal(other Span) bool {
	return bytes.Equal(s.Start, other.Start) && bytes.Equal(s.End, other.End)
}

// Intersect returns the keys in both spans, which may be Empty.
func (s Span) Intersect(other Span) Span {
	if bytes.Compare(other.Start, s.Start) > 0 {
		s.Start = other.Start
	}
	if len(other.End) > 0 && s.endsAfter(other.End) {
		s.End = other.End
	}
	return s
}

// After returns the part of the span above key.
func (s Span) After(key []byte) Span { return Span{successor(key), s.End} }

func (s Span) endsAfter(key []byte) bool { return len(s.End) == 0 || bytes.Compare(key, s.End) < 0 }

// Beyond returns the part of the span that follows other, which it must
// overlap, and whether there is one.
func (s Span) Beyond(other Span) (Span, bool) {
	return Span{other.End, s.End}, len(other.End) > 0 && s.endsAfter(other.End)
}

// Overlaps reports whether a key is in both spans.
func (s Span) Overlaps(other Span) bool { return !s.Intersect(other).Empty() }

// Clone copies the bounds, so that they keep no larger buffer in memory.
func (s Span) Clone() Span { return Span{bytes.Clone(s.Start), bytes.Clone(s.End)} }
