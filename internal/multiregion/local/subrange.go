package local

import (
	"fmt"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Subrange is a part of a replica that lies in one generation of the store and
// has one watermark. Most replicas are a single subrange. A merge leaves several,
// because its two sides may have taken the tail through different revisions, and
// may lie in different generations.
//
// A Subrange never changes once it is shared, so jobs and readers use it without
// a lock. Applying a batch makes a new one.
type Subrange struct {
	mvcc.StoredSpan
	multiregion.Watermark
	// Usage is the size of what the log has put into the subrange, less what was
	// compacted. It is kept by arithmetic, so a scan that finds otherwise shows damage.
	Usage mvcc.Usage

	// counter and garbage are caches, and are not stored.
	counter *mvcc.Counter
	garbage garbageList
}

// ResetCaches must be called before a subrange is shared, if it is new or its span has changed.
func (s *Subrange) ResetCaches(store *mvcc.Store) {
	s.counter = store.NewCounter(s.Generation, s.Through)
	s.garbage = garbageList{}
}

// CheckUsage returns mvcc.ErrDamaged unless a scan of the whole subrange has
// found what the log put there. That reveals records which have silently gone missing.
func (s *Subrange) CheckUsage(found mvcc.Usage) error {
	if found.Keys != s.Usage.Keys || found.Bytes != s.Usage.Bytes || found.Dead != s.Usage.Dead {
		return fmt.Errorf("found %d keys and %d bytes, %d of them dead, where the log put %d, %d and %d: %w",
			found.Keys, found.Bytes, found.Dead, s.Usage.Keys, s.Usage.Bytes, s.Usage.Dead, mvcc.ErrDamaged)
	}
	return nil
}

// Subranges are the subranges of one replica, in key order. They tile its span, so there is at least one.
type Subranges []*Subrange

// Usage adds up the subranges' sizes.
func (list Subranges) Usage() (total mvcc.Usage) {
	for _, s := range list {
		total.Add(s.Usage)
	}
	return total
}

// SafePoint returns the lowest of the subranges' GC safe points.
func (list Subranges) SafePoint() mvcc.Revision {
	lowest := list[0].SafePoint
	for _, s := range list {
		lowest = min(lowest, s.SafePoint)
	}
	return lowest
}

// ResetCaches resets those of each subrange. None may be shared yet.
func (list Subranges) ResetCaches(store *mvcc.Store) {
	for _, s := range list {
		s.ResetCaches(store)
	}
}

// Middle returns the key that divides the bytes most evenly and leaves some on
// each side, or nil if there is none. All versions of a key count together. It blocks.
func (list Subranges) Middle(store *mvcc.Store) (best []byte, err error) {
	total, before := list.Usage().Bytes, int64(0)
	for _, s := range list {
		found := false
		err := store.MeasureKeys(s.StoredSpan, s.Compacted, s.Through, func(key []byte, u mvcc.Usage) bool {
			if before > 0 {
				best = append(best[:0], key...)
			}
			// The next key is a better place only if most of this one lies before the middle.
			found = before > 0 && 2*before+u.Bytes >= total
			before += u.Bytes
			return !found
		})
		if err != nil || found {
			return best, err
		}
	}
	return best, nil
}

// joined makes one subrange of neighbours that have the same generation and watermark. It overwrites list.
func (list Subranges) joined(store *mvcc.Store) Subranges {
	joined := list[:1]
	for _, s := range list[1:] {
		last := *joined[len(joined)-1]
		if last.Generation != s.Generation || last.Watermark != s.Watermark {
			joined = append(joined, s)
			continue
		}
		last.Span.End = s.Span.End
		last.ResetCaches(store)
		last.Usage.Add(s.Usage)
		joined[len(joined)-1] = &last
	}
	return slices.Clone(joined)
}
