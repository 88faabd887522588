package mvcc

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	// pageBytes is the size at which a page is sealed.
	pageBytes = 32 << 10
	// pagesPerWrite bounds the deletions of pages that are held in memory at once.
	pagesPerWrite = 1024
)

// ChangeIndex lists the keys that each revision wrote. Watches and backups need that, and the
// engine, which is ordered by key, cannot tell.
//
// Changes are gathered in pages, so that the index costs the engine one write for hundreds of
// them. A page is open while it grows, sealed once it is complete, and then stored under its
// last revision. The index has a generation of its own.
//
// Append and Seal never block. Any goroutine may read, but only one at a time may call Store.
type ChangeIndex struct {
	store      *Store
	generation Generation

	mu sync.Mutex
	// stored is the last revision in the engine. The sealed pages follow it in order, and the
	// open one follows those.
	stored Revision
	sealed []page
	open   page
}

// page is consecutive changes in their encoded form, and the revision of the last.
type page struct {
	last    Revision
	records wire.Writer
}

// IndexedChange is a change without its values. Every change has keys, except that the one at
// the compaction point of a restored cluster may have none.
type IndexedChange struct {
	Revision Revision
	// Garbage is the logical bytes that a compaction at Revision frees, as a running sum from
	// the first revision. So the size of the store after a compaction is known without a scan.
	Garbage int64
	writes  []byte
}

// Keys visits the change's keys in the order they were written.
func (c IndexedChange) Keys(visit func(key []byte, deleted bool)) {
	for r := wire.NewReader(c.writes); r.More(); {
		visit(r.Bytes(), r.Bool())
	}
}

// NewChangeIndex returns an empty index in a new generation.
func (s *Store) NewChangeIndex() (*ChangeIndex, error) {
	g, err := s.newGeneration(indexGenerations)
	if err != nil {
		return nil, err
	}
	return &ChangeIndex{store: s, generation: g, stored: FirstRevision}, nil
}

// OpenChangeIndex opens an index as it was when it was sealed at revision last. It removes
// later pages, whose changes are about to be appended again.
func (s *Store) OpenChangeIndex(g Generation, last Revision) (*ChangeIndex, error) {
	x := &ChangeIndex{store: s, generation: g, stored: last}
	return x, x.deletePages(pageKey(last+1), nil)
}

// Generation is where the index is stored.
func (x *ChangeIndex) Generation() Generation { return x.generation }

// Append adds the next change, with its IndexedChange.Garbage. It reports whether a sealed
// page is waiting for Store.
func (x *ChangeIndex) Append(c Change, garbage int64) bool {
	var scratch [128]byte
	writes := wire.Writer(scratch[:0])
	for i := range c.Writes {
		writes.Bytes(c.Writes[i].Key)
		writes.Bool(c.Writes[i].Deleted())
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.open.add(IndexedChange{c.Revision, garbage, writes})
	if len(x.open.records) >= pageBytes {
		x.seal()
	}
	return len(x.sealed) > 0
}

func (p *page) add(c IndexedChange) {
	p.last = c.Revision
	c.Revision.Encode(&p.records)
	p.records.Int(c.Garbage)
	p.records.Bytes(c.writes)
}

func (p page) changes(visit func(IndexedChange) bool) error {
	r := wire.NewReader(p.records)
	for r.More() {
		c := IndexedChange{DecodeRevision(r), r.Int(), r.Bytes()}
		if !r.Failed() && !visit(c) {
			return nil
		}
	}
	if err := r.Finish(); err != nil {
		return fmt.Errorf("reading the change index: %w", err)
	}
	return nil
}

// Seal ends the open page, so that the next Store takes every change so far.
func (x *ChangeIndex) Seal() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.seal()
}

func (x *ChangeIndex) seal() {
	if len(x.open.records) > 0 {
		x.sealed = append(x.sealed, x.open)
		x.open = page{}
	}
}

// Store writes the sealed pages.
func (x *ChangeIndex) Store() error {
	x.mu.Lock()
	pages := slices.Clone(x.sealed)
	x.mu.Unlock()
	if len(pages) == 0 {
		return nil
	}

	entries := make([]engine.Entry, len(pages))
	for i, p := range pages {
		entries[i] = engine.Entry{Space: engine.Space(x.generation), Key: pageKey(p.last), Value: p.records}
	}
	if _, err := x.store.engine.Write(entries); err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.stored = pages[len(pages)-1].last
	x.sealed = slices.Delete(x.sealed, 0, len(pages))
	return nil
}

// Trim removes the pages that end before first.
func (x *ChangeIndex) Trim(first Revision) error { return x.deletePages(nil, pageKey(first)) }

func (x *ChangeIndex) deletePages(start, end []byte) error {
	for {
		var entries []engine.Entry
		pages := StoredSpan{Span{start, end}, x.generation}.keys()
		err := x.store.engine.Scan(pages, engine.Latest, func(e engine.Entry) bool {
			start = slices.Clone(e.Key)
			entries = append(entries, engine.Entry{Space: pages.Space, Key: start, Deleted: true})
			return len(entries) < pagesPerWrite
		})
		if err != nil || len(entries) == 0 {
			return err
		}
		if _, err := x.store.engine.Write(entries); err != nil {
			return err
		}
	}
}

// Read visits the changes from a revision on, until visit returns false. Their bytes are valid
// only during their visit. It returns ErrCompacted if one of them has been trimmed.
func (x *ChangeIndex) Read(from Revision, visit func(IndexedChange) bool) error {
	x.mu.Lock()
	stored := x.stored
	x.mu.Unlock()

	next := max(from, FirstRevision+1)
	wanted, trimmed := true, false
	err := x.read(next, func(c IndexedChange) bool {
		trimmed = c.Revision != next
		next++
		wanted = !trimmed && visit(c)
		return wanted
	})
	// If a trim removed the last page too, no later change shows the gap, but the read ends below stored.
	if err == nil && (trimmed || wanted && next <= stored) {
		return ErrCompacted
	}
	return err
}

// read is Read without the check for gaps. It visits the changes that have not been trimmed.
func (x *ChangeIndex) read(from Revision, visit func(IndexedChange) bool) (err error) {
	x.mu.Lock()
	stored, recent := x.stored, append(slices.Clone(x.sealed), x.open)
	x.mu.Unlock()

	wanted := true
	readPage := func(p page) bool {
		err = p.changes(func(c IndexedChange) bool {
			wanted = c.Revision < from || visit(c)
			return wanted
		})
		return wanted && err == nil
	}
	if from <= stored {
		pages := StoredSpan{Span{pageKey(from), pageKey(stored + 1)}, x.generation}.keys()
		visitPage := func(e engine.Entry) bool { return readPage(page{records: e.Value}) }
		if scanErr := x.store.engine.Scan(pages, engine.Latest, visitPage); scanErr != nil {
			return scanErr
		}
	}
	for _, p := range recent {
		if wanted && err == nil && p.last >= from {
			readPage(p)
		}
	}
	return err
}

// ExportPage returns about a page of the changes in [from, through] that have not been
// trimmed, and the revision of the last. If there are none, records is empty.
func (x *ChangeIndex) ExportPage(from, through Revision) (records []byte, last Revision, err error) {
	var p page
	err = x.read(from, func(c IndexedChange) bool {
		if c.Revision <= through {
			p.add(c)
		}
		return c.Revision < through && len(p.records) < pageBytes
	})
	return p.records, p.last, err
}

// ImportPage adds what another index exported, as the next sealed page.
func (x *ChangeIndex) ImportPage(records []byte) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	p := page{x.stored, records}
	ascending := false
	if len(x.sealed) > 0 {
		p.last = x.sealed[len(x.sealed)-1].last
	}
	err := p.changes(func(c IndexedChange) bool {
		ascending = c.Revision > p.last
		p.last = c.Revision
		return ascending
	})
	if err != nil {
		return err
	}
	if !ascending {
		return fmt.Errorf("importing a page of the change index that is empty or out of order: %w", wire.ErrMalformed)
	}
	x.sealed = append(x.sealed, p)
	return nil
}

func pageKey(last Revision) []byte { return binary.BigEndian.AppendUint64(nil, uint64(max(last, 0))) }
