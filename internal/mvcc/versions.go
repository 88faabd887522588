package mvcc

import (
	"bytes"
	"fmt"
	"slices"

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
func (s *Store) Get(g Generation, key []byte, at Revision, detail Detail) (KeyValue, bool, error) {
	e, found, err := s.engine.Get(engine.Space(g), key, engine.Version(at))
	if err != nil || !found {
		return KeyValue{}, false, err
	}
	e.Key = key
	var v storedVersion
	if err = v.parse(&e); detail == WithoutValues {
		v.Value = v.Value.LeftOut()
	} else if err == nil {
		err = s.load(&v)
	}
	return v.KeyValue, err == nil, err
}

// Scan visits the keys of x as they were at a revision, in ascending order, until visit
// returns false. The caller may keep what it gets.
func (s *Store) Scan(x StoredSpan, at Revision, detail Detail, visit func(KeyValue) bool) error {
	const keySlabBytes = 1 << 10
	var keys slab[byte]
	return versions(s.engine.Scan, x, at, func(v *storedVersion) (bool, error) {
		if detail == WithoutValues {
			v.Key, v.Value = append(keys.take(len(v.Key), keySlabBytes)[:0], v.Key...), v.Value.LeftOut()
			return visit(v.KeyValue), nil
		}
		v.Own()
		if err := s.load(v); err != nil {
			return false, err
		}
		return visit(v.KeyValue), nil
	})
}

// engineScan is the engine's Scan or History.
type engineScan func(engine.Range, engine.Version, func(engine.Entry) bool) error

// versions runs one of the engine's scans and decodes its entries. They are valid only during their visit.
func versions(scan engineScan, x StoredSpan, at Revision, visit func(*storedVersion) (more bool, err error)) error {
	if x.Span.Empty() {
		return nil
	}
	var v storedVersion
	var failure error
	err := scan(x.keys(), engine.Version(at), func(e engine.Entry) (more bool) {
		if failure = v.parse(&e); failure == nil {
			more, failure = visit(&v)
		}
		return more && failure == nil
	})
	if err != nil {
		return err
	}
	return failure
}

// storedVersion is a version as the engine returns it. If ref is not zero, the value is left out until load.
type storedVersion struct {
	KeyValue
	generation Generation
	ref        engine.Ref
}

// parse decodes what Batch.Add stored. The result shares e's bytes.
func (v *storedVersion) parse(e *engine.Entry) error {
	*v = storedVersion{KeyValue{Key: e.Key, Modified: Revision(e.Version)}, Generation(e.Space), e.Ref}
	if e.Deleted {
		return nil
	}
	if len(e.Meta) == 0 {
		return v.parseFormat1(e.Value)
	}
	r := wire.NewReader(e.Meta)
	v.Created, v.Version, v.Lease = DecodeRevision(r), r.Int(), LeaseID(r.Int())
	var ok bool
	v.Value, ok = newValue(e.Value, r.Int())
	if r.Finish() != nil || !ok || !e.NeedsLoad() && len(e.Value) == 0 && v.Value.size > 0 {
		return v.malformed()
	}
	return nil
}

func (v *storedVersion) malformed() error {
	return fmt.Errorf("reading a stored key at revision %d: %w", v.Modified, wire.ErrMalformed)
}

func (v *storedVersion) entry() engine.Entry {
	return engine.Entry{Space: engine.Space(v.generation), Key: v.Key, Version: engine.Version(v.Modified), Ref: v.ref}
}

// load reads the value, unless it came with the version.
func (s *Store) load(v *storedVersion) error {
	if v.ref == (engine.Ref{}) {
		return nil
	}
	stored, err := s.engine.Load(v.entry())
	if err != nil {
		return s.damagedValues.note(v, err)
	}
	var ok bool
	if v.Value, ok = newValue(stored, v.Value.size); !ok {
		return v.malformed()
	}
	return nil
}

// Batch is versions that are to be written to a Store together.
type Batch struct {
	entries []engine.Entry
	metas   wire.Writer
	bytes   int64
}

// NewBatch returns an empty batch with room for a number of versions.
func NewBatch(versions int) *Batch {
	const usualMetaBytes = 12
	return &Batch{entries: make([]engine.Entry, 0, versions), metas: make([]byte, 0, versions*usualMetaBytes)}
}

// Add appends kv, with its revision as the engine's version. It keeps the bytes of the key and the value.
func (b *Batch) Add(g Generation, kv *KeyValue) {
	e := engine.Entry{Space: engine.Space(g), Key: kv.Key, Version: engine.Version(kv.Modified), Deleted: kv.Deleted()}
	if !e.Deleted {
		start := len(b.metas)
		kv.Created.Encode(&b.metas)
		b.metas.Int(kv.Version)
		b.metas.Int(int64(kv.Lease))
		b.metas.Int(kv.Value.size)
		e.Meta, e.Value = b.metas[start:], kv.Value.stored
	}
	b.entries = append(b.entries, e)
	b.bytes += kv.StoredSize()
}

// Reset empties the batch and keeps its memory, for use again after a Write.
func (b *Batch) Reset() {
	clear(b.entries)
	b.entries, b.metas, b.bytes = b.entries[:0], b.metas[:0], 0
}

// putOldestFirst turns around each run of one key's versions that came from the newest, as those
// of an Export do. The engine can spread a long history only as far as it arrives in rising runs.
func (b *Batch) putOldestFirst() {
	for start, end := 0, 1; start < len(b.entries); start, end = end, end+1 {
		for end < len(b.entries) && b.entries[end].Version < b.entries[end-1].Version && bytes.Equal(b.entries[end].Key, b.entries[start].Key) {
			end++
		}
		slices.Reverse(b.entries[start:end])
	}
}

// Write stores a batch. A crash may keep only part of it, but never keeps a later Record without all of it.
func (s *Store) Write(b *Batch) error {
	b.putOldestFirst()
	s.written.Add(b.bytes)
	_, err := s.engine.Write(b.entries)
	return err
}
