package mvcc

import (
	"bytes"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// Export reads the history of a StoredSpan in chunks, for a copy on another node. That history
// is each key as it was at the GC safe point, and every later version up to through. The
// versions come by key, and each key's from the newest.
type Export struct {
	store *Store
	// rest is the keys that are not completely exported yet.
	rest               StoredSpan
	safePoint, through Revision
	// below, if not zero, says that the versions of rest's first key are done from this revision up.
	below Revision
	done  bool
	// err is final, because the chunk that met it is incomplete.
	err error
}

// Export starts an export. Until it ends, the caller must hold safePoint: see FlushTracker.Hold.
func (s *Store) Export(x StoredSpan, safePoint, through Revision) *Export {
	return &Export{store: s, rest: x, safePoint: safePoint, through: through}
}

// Next appends about limit bytes of versions to w, and reports whether more may follow.
func (x *Export) Next(w *wire.Writer, limit int) (more bool, err error) {
	for !x.done && len(*w) < limit && x.err == nil {
		if x.below == 0 {
			x.done, x.err = x.scan(w, limit, x.rest, x.through)
			continue
		}
		// The last chunk ended among the versions of this key, which may have any number of them.
		key, finished := x.rest.Span.Start, true
		if x.below > x.safePoint && x.below > FirstRevision {
			finished, x.err = x.scan(w, limit, StoredSpan{SpanOf(key, nil), x.rest.Generation}, x.below-1)
		}
		if finished {
			x.rest.Span, x.below = x.rest.Span.After(key), 0
		}
	}
	return !x.done, x.err
}

// scan appends the versions of part at or below at. If it reaches the limit first, it notes where to go on.
func (x *Export) scan(w *wire.Writer, limit int, part StoredSpan, at Revision) (finished bool, err error) {
	// settled is the last key whose version at the safe point has been seen. Its older versions are skipped.
	var settled []byte
	finished = true
	err = versions(x.store.engine.History, part, at, func(kv *storedVersion) (bool, error) {
		if bytes.Equal(kv.Key, settled) {
			return true, nil
		}
		if kv.Modified <= x.safePoint {
			settled = append(settled[:0], kv.Key...)
		}
		if kv.Modified > x.safePoint || !kv.Deleted() {
			if err := x.store.load(kv); err != nil {
				return false, err
			}
			kv.Encode(w)
		}
		finished = len(*w) < limit
		if !finished {
			x.rest.Span.Start, x.below = bytes.Clone(kv.Key), kv.Modified
		}
		return finished, nil
	})
	return finished, err
}
