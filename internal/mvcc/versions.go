package mvcc

import (
	"fmt"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// StoredSpan says where in a Store the versions of a span are: under those keys, in one generation.
type StoredSpan struct {
	Span       Span
	Generation Generation
}

func (x StoredSpan) keys() engine.Range {
	return engine.Range{Space: engine.Space(x.Generation), Start: x.Span.Start, End: x.Span.End}
}

// Get returns key as it was at a revision, and whether it existed then.
func (s *Store) Get(g Generation, key []byte, at Revision) (KeyValue, bool, error) {
	e, found, err := s.engine.Get(engine.Space(g), key, engine.Version(at))
	if err != nil || !found {
		return KeyValue{}, false, err
	}
	e.Key = key
	kv, err := parseVersion(e)
	return kv, err == nil, err
}

// Scan visits the keys of x as they were at a revision, in ascending order, until visit
// returns false. The caller may keep what it gets.
func (s *Store) Scan(x StoredSpan, at Revision, detail Detail, visit func(KeyValue) bool) error {
	return versions(s.engine.Scan, x, at, func(kv KeyValue) bool {
		if !detail {
			kv.omitted, kv.Value = int64(len(kv.Value)), nil
		}
		kv.own()
		return visit(kv)
	})
}

// engineScan is the engine's Scan or History.
type engineScan func(engine.Range, engine.Version, func(engine.Entry) bool) error

// versions runs one of the engine's scans and decodes its entries. Their bytes are valid only
// during their visit.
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

// parseVersion decodes what Batch.Add stored. The result shares e's bytes.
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

// Batch is versions that are to be written to a Store together.
type Batch struct {
	entries []engine.Entry
	values  wire.Writer
}

// NewBatch returns an empty batch with room for a number of versions, whose logical bytes add up to size.
func NewBatch(versions int, size int64) *Batch {
	const headerBytes = 16
	return &Batch{make([]engine.Entry, 0, versions), make([]byte, 0, int(size)+versions*headerBytes)}
}

// Add appends kv, with its revision as the engine's version. It copies the value, but keeps the key's bytes.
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

// Reset empties the batch and keeps its memory, for use again after a Write.
func (b *Batch) Reset() {
	clear(b.entries)
	b.entries, b.values = b.entries[:0], b.values[:0]
}

// Write stores a batch. A crash may keep only part of it, but never keeps a later Record without all of it.
func (s *Store) Write(b *Batch) error {
	_, err := s.engine.Write(b.entries)
	return err
}
