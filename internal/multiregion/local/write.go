package local

import (
	"bytes"
	"errors"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Write stores a batch's writes in a replica's subranges, and returns the
// subranges that result, at the watermark to. The caller publishes those. The
// writes must be sorted by key, and the slice is overwritten. It blocks.
func Write(d *Data, old Subranges, writes []mvcc.Write, to multiregion.Watermark) (Subranges, error) {
	next := make(Subranges, len(old))
	for i, s := range old {
		n := len(writes)
		if end := s.Span.End; len(end) > 0 {
			n, _ = slices.BinarySearchFunc(writes, end, func(w mvcc.Write, key []byte) int { return bytes.Compare(w.Key, key) })
		}
		next[i] = new(*s)
		if err := advance(d.store, next[i], writes[:n], to); err != nil {
			return nil, err
		}
		if err := compact(d, next[i], s.Compacted); err != nil {
			return nil, err
		}
		writes = writes[n:]
	}
	return next.joined(d.store), nil
}

// advance stores the writes that s does not hold yet, and raises its watermark. s must not be shared.
func advance(store *mvcc.Store, s *Subrange, writes []mvcc.Write, to multiregion.Watermark) error {
	writes = slices.DeleteFunc(writes, func(w mvcc.Write) bool { return w.Modified <= s.Through })
	if len(writes) > 0 {
		var added mvcc.Usage
		versions := mvcc.NewBatch(len(writes))
		for i := range writes {
			added.Note(&writes[i])
			versions.Add(s.Generation, &writes[i].KeyValue)
		}
		if err := store.Write(versions); err != nil {
			return err
		}
		s.Usage.Add(added)
	}
	watermark := s.Max(to)
	s.garbage.note(writes, s.Through, watermark.Through)
	s.Watermark = watermark
	s.counter.Note(writes, s.Through)
	return nil
}

// compact takes the versions that s.Compacted has made obsolete out of s.Usage,
// which reflects the compaction at before. The store discards them later, by the
// safe point. s must not be shared.
func compact(d *Data, s *Subrange, before mvcc.Revision) error {
	if s.Usage.Garbage == 0 || s.Usage.Garbage > s.Compacted || d.Health(s) == Corrupt {
		return nil
	}
	if usage, known := s.garbage.compact(s.Usage, s.Compacted); known {
		s.Usage = usage
		return nil
	}
	// A scan's result may replace the log's totals only if the same scan confirms them.
	// Otherwise a version that has gone missing would be missing from the totals too.
	old, usage, err := d.store.MeasureCompaction(s.StoredSpan, before, s.Compacted, s.Through)
	if err == nil {
		err = s.CheckUsage(old)
	}
	if errors.Is(err, mvcc.ErrDamaged) {
		// Damage must not stop the log. The replica goes on with its old size until it is replaced.
		d.MarkCorrupt(s.StoredSpan, err)
		return nil
	}
	s.Usage = usage
	return err
}

// Divide returns the subranges below a key and those from the key on. No data
// moves, but the subrange that the key cuts is measured, so it blocks.
func Divide(d *Data, all Subranges, key []byte) (left, right Subranges, err error) {
	i := slices.IndexFunc(all, func(s *Subrange) bool { return s.Span.Contains(key) })
	left, right = slices.Clone(all[:i]), slices.Clone(all[i:])
	cut := right[0]
	if bytes.Equal(cut.Span.Start, key) {
		return left, right, nil
	}
	low, high := *cut, *cut
	low.Span.End, high.Span.Start = key, key
	low.ResetCaches(d.store)
	high.ResetCaches(d.store)
	low.Usage, high.Usage, err = divideUsage(d, cut, low.StoredSpan, high.StoredSpan)
	right[0] = &high
	return append(left, &low), right, err
}

// divideUsage measures both halves of a subrange. If they do not add up to its
// totals, nothing says which half has lost something. Each then gets the whole
// less what was found in the other, so that both go on failing CheckUsage, after
// a restart too.
func divideUsage(d *Data, whole *Subrange, low, high mvcc.StoredSpan) (lowUsage, highUsage mvcc.Usage, err error) {
	lowUsage, lowErr := d.store.Measure(low, whole.Compacted, whole.Through)
	highUsage, highErr := d.store.Measure(high, whole.Compacted, whole.Through)
	if err = errors.Join(lowErr, highErr); err == nil {
		found := lowUsage
		found.Add(highUsage)
		err = whole.CheckUsage(found)
	}
	if errors.Is(err, mvcc.ErrDamaged) {
		d.MarkCorrupt(whole.StoredSpan, err)
		return whole.Usage.Less(highUsage), whole.Usage.Less(lowUsage), nil
	}
	return lowUsage, highUsage, err
}
