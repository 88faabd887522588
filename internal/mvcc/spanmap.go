package mvcc

import (
	"bytes"
	"iter"

	"github.com/tidwall/btree"
)

// SpanMap gives every key a value, in spans that tile the key space. Only its
// owner may change or clone it; any goroutine may read a clone that nobody changes.
type SpanMap[V any] struct {
	tiles *btree.BTreeG[*tile[V]]
}

type tile[V any] struct {
	span  Span
	value V
}

// NewSpanMap maps every key to initial.
func NewSpanMap[V any](initial V) SpanMap[V] {
	less := func(a, b *tile[V]) bool { return bytes.Compare(a.span.Start, b.span.Start) < 0 }
	m := SpanMap[V]{btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})}
	m.tiles.Set(&tile[V]{value: initial})
	return m
}

// Clone returns an independent copy in constant time.
func (m SpanMap[V]) Clone() SpanMap[V] { return SpanMap[V]{m.tiles.Copy()} }

// Len is the number of spans.
func (m SpanMap[V]) Len() int { return m.tiles.Len() }

// At returns the span that holds key, and its value.
func (m SpanMap[V]) At(key []byte) (Span, V) {
	t := m.tileAt(key)
	return t.span, t.value
}

func (m SpanMap[V]) tileAt(key []byte) (found *tile[V]) {
	if m.tiles.Len() == 1 {
		found, _ = m.tiles.Min()
		return found
	}
	m.tiles.Descend(&tile[V]{span: Span{Start: key}}, func(t *tile[V]) bool {
		found = t
		return false
	})
	return found
}

// Within yields, in order, the map's spans that overlap span, each reduced to that overlap.
// The caller may Set the span that it was just given.
func (m SpanMap[V]) Within(span Span) iter.Seq2[Span, V] {
	return func(yield func(Span, V) bool) {
		for rest, more := span, !span.Empty(); more; {
			t := m.tileAt(rest.Start)
			part := t.span.Intersect(rest)
			if !yield(part, t.value) {
				return
			}
			rest, more = rest.Beyond(part)
		}
	}
}

// Set makes span one span with the given value. The map keeps the span's bytes.
func (m SpanMap[V]) Set(span Span, value V) {
	for rest, more := span, !span.Empty(); more; {
		t := m.tileAt(rest.Start)
		m.tiles.Delete(t)
		if bytes.Compare(t.span.Start, span.Start) < 0 {
			m.tiles.Set(&tile[V]{Span{t.span.Start, span.Start}, t.value})
		}
		if after, ok := t.span.Beyond(span); ok {
			m.tiles.Set(&tile[V]{after, t.value})
		}
		rest, more = rest.Beyond(t.span)
		if !more {
			m.tiles.Set(&tile[V]{span, value})
		}
	}
}
