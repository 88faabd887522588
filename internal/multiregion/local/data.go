// Package local is the regions' data in one node's store: which keys the node
// holds, in which generation and through which revision, and which of them are
// corrupt. It reads and writes that data. It knows nothing of Raft, of the tail,
// or of other nodes.
package local

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

var (
	// ErrDiscarded says that the revision to be read is below the replica's GC safe
	// point. Another replica will not help. A newer view of the journal either has
	// a newer revision to read at, or shows the compaction.
	ErrDiscarded = fmt.Errorf("%w: %w", multiregion.ErrUnavailable, mvcc.ErrCompacted)
	// ErrUnhealthy says that the replica's Health is worse than the read accepts.
	ErrUnhealthy = fmt.Errorf("%w: its store is damaged", multiregion.ErrUnavailable)
	// ErrDamagedValue says that the replica is sound, but a value that the read needs is waiting to be mended.
	ErrDamagedValue = fmt.Errorf("%w: a value cannot be read", ErrUnhealthy)
)

// Data is the regions' data on one node. The node's replicas publish their
// subranges here, on the loop, and any goroutine may read them.
//
// A read takes no lock. It finds a subrange, reads the store, and then calls
// Validate, which tells whether the data may have been erased or discarded meanwhile.
type Data struct {
	store *mvcc.Store
	// subranges maps each key to the subrange that holds it here, or to nil. The map is replaced, never changed.
	subranges atomic.Pointer[mvcc.SpanMap[*Subrange]]
	corrupt   corruptRanges
	onCorrupt func(span mvcc.Span, cause error)
}

// NewData returns the Data of a node that has published nothing yet.
func NewData(store *mvcc.Store) *Data {
	d := &Data{store: store, onCorrupt: func(mvcc.Span, error) {}}
	d.Publish(mvcc.NewSpanMap[*Subrange](nil))
	return d
}

// Store returns the store that the data is in.
func (d *Data) Store() *mvcc.Store { return d.store }

// Published maps each key to the subrange that holds it now, or to nil. The caller must not change the map.
func (d *Data) Published() *mvcc.SpanMap[*Subrange] { return d.subranges.Load() }

// Publish replaces all that readers see, at once.
func (d *Data) Publish(subranges mvcc.SpanMap[*Subrange]) { d.subranges.Store(&subranges) }

// Holdings sums up the published subranges.
func (d *Data) Holdings() (h multiregion.Holdings) {
	for _, s := range d.Published().Within(mvcc.Span{}) {
		if s != nil {
			h.Bytes += s.Usage.Bytes
			h.Keys += s.Usage.Keys
			h.Compacted = max(h.Compacted, s.Compacted)
			h.Any = true
		}
	}
	return h
}

// Read is a request to one replica. It names no epoch and needs no leader,
// because a key's versions are the same in every replica that has come far enough.
type Read struct {
	Span mvcc.Span
	// At is the revision to read at.
	At mvcc.Revision
	// Need is the revision that the replica must have reached, unless At is
	// lower. The reader's tail has the changes above it.
	Need mvcc.Revision
	// Accepts is the worst health that the replica may have.
	Accepts Health
}

// Find returns the subrange that can serve the start of a read. Each of its errors is a multiregion.ErrUnavailable.
func (d *Data) Find(rd Read) (*Subrange, error) {
	switch _, s := d.Published().At(rd.Span.Start); {
	case s == nil || s.Through < min(rd.Need, rd.At):
		return nil, multiregion.ErrUnavailable
	case rd.At < s.SafePoint:
		return nil, ErrDiscarded
	case d.Health(s) > rd.Accepts:
		return nil, ErrUnhealthy
	default:
		return s, nil
	}
}

// Get reads the key at which the read's span starts. It ignores the span's end.
func (d *Data) Get(rd Read, detail mvcc.Detail) (mvcc.KeyValue, bool, error) {
	s, err := d.Find(rd)
	if err != nil {
		return mvcc.KeyValue{}, false, err
	}
	key := rd.Span.Start
	kv, found, err := d.store.Get(s.Generation, key, rd.At, detail)
	// The usual read skips Validate, because making its span allocates.
	if _, now := d.Published().At(key); now != s || err != nil {
		err = d.Validate(s, mvcc.SpanOf(key, nil), rd.At, err)
	}
	return kv, found, err
}

// Scan reads as much of the span as s holds, and returns that part. s must come
// from Find. The part ends before any damaged value, so Scan returns ErrDamagedValue
// only if it has visited nothing. After any other error, what it visited must be thrown away.
func (d *Data) Scan(s *Subrange, rd Read, detail mvcc.Detail, visit func(mvcc.KeyValue) bool) (mvcc.Span, error) {
	part := mvcc.StoredSpan{Span: rd.Span.Intersect(s.Span), Generation: s.Generation}
	err := d.store.Scan(part, rd.At, detail, visit)
	if damaged, ok := errors.AsType[*mvcc.DamagedValue](err); ok && !bytes.Equal(damaged.Key, part.Span.Start) {
		part.Span.End, err = damaged.Key, nil
	}
	return part.Span, d.Validate(s, part.Span, rd.At, err)
}

// Count counts the keys in as much of the span as one subrange holds.
func (d *Data) Count(rd Read) (mvcc.KeyCount, error) {
	s, err := d.Find(rd)
	if err != nil {
		return mvcc.KeyCount{}, err
	}
	count := mvcc.KeyCount{Span: rd.Span.Intersect(s.Span), Keys: s.Usage.Keys, AsOf: min(rd.At, s.Through)}
	// Usage is trusted only in a healthy store, because a split over damage leaves it wrong.
	if count.AsOf == s.Through && count.Span.Equal(s.Span) && d.Health(s) == Healthy {
		return count, nil
	}
	count.Keys, err = s.counter.Count(count.Span, count.AsOf)
	return count, d.Validate(s, count.Span, count.AsOf, err)
}

// Validate must follow each read of a span of s at a revision. It is given the
// read's error, and returns the error to report. What was read is complete if
// the span is still published in the same generation, and its safe point has not
// passed the revision. If the read met damage beyond one value, Validate marks s as corrupt.
func (d *Data) Validate(s *Subrange, span mvcc.Span, at mvcc.Revision, err error) error {
	if _, now := d.Published().At(span.Start); now != s {
		for _, now := range d.Published().Within(span) {
			if now == nil || now.Generation != s.Generation || at < now.SafePoint {
				return multiregion.ErrUnavailable
			}
		}
	}
	if errors.Is(err, mvcc.ErrDiscarded) {
		err = fmt.Errorf("a value that is still needed is gone: %w", mvcc.ErrDamaged)
	}
	if errors.Is(err, mvcc.ErrDamaged) {
		d.MarkCorrupt(s.StoredSpan, err)
		return ErrUnhealthy
	}
	if _, ok := errors.AsType[*mvcc.DamagedValue](err); ok {
		return ErrDamagedValue
	}
	return err
}

// StillHolds reports whether the subranges' data has been neither given up nor found corrupt.
func (d *Data) StillHolds(list Subranges) bool {
	return !slices.ContainsFunc(list, func(s *Subrange) bool {
		return d.Validate(s, s.Span, math.MaxInt64, nil) != nil || d.Health(s) == Corrupt
	})
}

// Health says how far a subrange can be trusted.
func (d *Data) Health(s *Subrange) Health {
	switch {
	case d.store.Damage() == nil:
		return Healthy
	case d.corrupt.overlaps(s.StoredSpan):
		return Corrupt
	default:
		return Suspect
	}
}

// AnyCorrupt reports whether damage has been found in one of the subranges.
func (d *Data) AnyCorrupt(list Subranges) bool {
	return slices.ContainsFunc(list, func(s *Subrange) bool { return d.Health(s) == Corrupt })
}

// MarkCorrupt records damage in a stored span. The cause must be an mvcc.ErrDamaged.
func (d *Data) MarkCorrupt(x mvcc.StoredSpan, cause error) {
	d.store.NoteDamage(cause)
	if d.corrupt.add(x) {
		d.onCorrupt(x.Span, cause)
	}
}

// OnCorrupt names the function that is told of each new corrupt range, on the
// goroutine that found it. It must be called before the data is used.
func (d *Data) OnCorrupt(f func(span mvcc.Span, cause error)) { d.onCorrupt = f }
