package mvcc

import (
	"bytes"
	"fmt"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// StoredSpan is where a node keeps the versions of a span.
type StoredSpan struct {
	Span       Span
	Generation Generation
}

func (x StoredSpan) keys() engine.Range {
	return engine.Range{Space: engine.Space(x.Generation), Start: x.Span.Start, End: x.Span.End}
}

// Batch is versions on their way into a Store.
type Batch struct {
	entries []engine.Entry
	values  wire.Writer
}

// NewBatch has room for so many versions of so many logical bytes in all.
func NewBatch(versions int, size int64) *Batch {
	const headerBytes = 16
	return &Batch{make([]engine.Entry, 0, versions), make([]byte, 0, int(size)+versions*headerBytes)}
}

// Add stores kv with its revision as the engine's version.
func (b *Batch) Add(g Generation, kv *KeyValue) {
	e := engine.Entry{Space: engine.Space(g), Key: kv.Key, Version: engine.Version(kv.Modified), Deleted: kv.Deleted()}
	if !e.Deleted {
		start := len(b.values)
		kv.Created.Encode(&b.values)
		b.values.Int(kv.Version)
		b.values.Int(int64(kv.Lease))
		b.values = append(b.values, kv.Value...)
		e.Value = b.values[start:]
	}
	b.entries = append(b.entries, e)
}

// parseVersion reads what Batch.Add stored. The result aliases e.
func parseVersion(e engine.Entry) (KeyValue, error) {
	kv := KeyValue{Key: e.Key, Modified: Revision(e.Version)}
	if e.Deleted {
		return kv, nil
	}
	r := wire.NewReader(e.Value)
	kv.Created, kv.Version, kv.Lease, kv.Value = DecodeRevision(r), r.Int(), LeaseID(r.Int()), r.Rest()
	if err := r.Finish(); err != nil {
		return KeyValue{}, fmt.Errorf("reading a stored key at revision %d: %w", e.Version, err)
	}
	return kv, nil
}

// Write stores a batch. A crash may keep part of it, but not a later record without all of it.
func (s *Store) Write(b *Batch) error {
	_, err := s.engine.Write(b.entries)
	return err
}

// Get returns key as it was at a revision.
func (s *Store) Get(g Generation, key []byte, at Revision) (KeyValue, bool, error) {
	e, found, err := s.engine.Get(engine.Space(g), key, engine.Version(at))
	if err != nil || !found {
		return KeyValue{}, false, err
	}
	e.Key = key
	kv, err := parseVersion(e)
	return kv, err == nil, err
}

// Scan visits the extent's keys as they were at a revision.
func (s *Store) Scan(x StoredSpan, at Revision, detail Detail, visit func(KeyValue) bool) error {
	return versions(s.engine.Scan, x, at, func(kv KeyValue) bool {
		if !detail {
			kv.omitted, kv.Value = int64(len(kv.Value)), nil
		}
		kv.own()
		return visit(kv)
	})
}

type engineScan func(engine.Range, engine.Version, func(engine.Entry) bool) error

// versions runs one of the engine's scans. The bytes last for their visit only.
func versions(scan engineScan, x StoredSpan, at Revision, visit func(KeyValue) bool) error {
	if x.Span.Empty() {
		return nil
	}
	var damage error
	err := scan(x.keys(), engine.Version(at), func(e engine.Entry) bool {
		var kv KeyValue
		kv, damage = parseVersion(e)
		return damage == nil && visit(kv)
	})
	if err != nil {
		return err
	}
	return damage
}

// Export reads out an extent's history in chunks: every version in
// (safe point, through], and each key as it was at safe point.
type Export struct {
	store              *Store
	rest               StoredSpan
	safePoint, through Revision
	// below, if not zero, says that the versions of rest's first key from this revision up are done.
	below Revision
	done  bool
	err   error // final, since the chunk that met it is incomplete
}

// Export starts an export. The caller holds off discarding above safe point until it ends.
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
		// A chunk ended within this key, which may have any number of versions.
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

func (x *Export) scan(w *wire.Writer, limit int, part StoredSpan, at Revision) (finished bool, err error) {
	var settled []byte // the last key whose version at safe point has been seen
	finished = true
	err = versions(x.store.engine.History, part, at, func(kv KeyValue) bool {
		if bytes.Equal(kv.Key, settled) {
			return true
		}
		if kv.Modified <= x.safePoint {
			settled = append(settled[:0], kv.Key...)
		}
		if kv.Modified > x.safePoint || !kv.Deleted() {
			kv.Encode(w)
		}
		if finished = len(*w) < limit; !finished {
			x.rest.Span.Start, x.below = bytes.Clone(kv.Key), kv.Modified
		}
		return finished
	})
	return finished, err
}
