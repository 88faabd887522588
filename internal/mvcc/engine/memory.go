package engine

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync"
)

// Memory is a deterministic Engine that can crash. It takes every liberty that
// Badger may, and at once: it drops what Discard gave up, deletions included,
// and wipes an entry's bytes when its visit ends.
type Memory struct {
	flushBytes int

	mu     sync.Mutex
	closed bool
	live   versionTree
	// durable is live as of the last flush, and log leads from one to the other.
	durable   versionTree
	log       []operation
	unflushed int
	// Each entry written or erased takes a ticket.
	written, flushed Ticket
}

var _ Engine = (*Memory)(nil)

type operationKind int

const (
	operationPut operationKind = iota
	operationRemove
	operationDiscard // uses only the entry's version
)

type operation struct {
	kind  operationKind
	entry Entry
}

// NewMemory returns an empty engine that flushes by itself after every flushBytes of keys and values.
func NewMemory(flushBytes int) *Memory {
	return &Memory{flushBytes: flushBytes, live: newVersionTree(), durable: newVersionTree()}
}

func (m *Memory) apply(op operation) {
	switch op.kind {
	case operationPut:
		m.live.put(op.entry)
	case operationRemove:
		m.live.remove(op.entry)
	case operationDiscard:
		m.live.setDiscard(op.entry.Version)
	}
}

func (m *Memory) change(op operation) {
	m.apply(op)
	m.log = append(m.log, op)
	m.written++
	m.unflushed += len(op.entry.Key) + len(op.entry.Value)
	if m.unflushed >= m.flushBytes {
		m.flush()
	}
}

func (m *Memory) flush() {
	m.durable, m.log, m.unflushed, m.flushed = m.live.clone(), nil, 0, m.written
}

// Crash loses a random suffix of what is unflushed and opens the engine again,
// even after Close. Every Discard still takes its toll of what survives, as
// Badger's compaction does not wait for later writes to be flushed.
func (m *Memory) Crash(random *rand.Rand) {
	m.mu.Lock()
	defer m.mu.Unlock()
	survivors := random.IntN(int(m.written-m.flushed) + 1)
	m.live, m.written = m.durable, m.flushed+Ticket(survivors)
	for _, op := range m.log {
		if op.kind == operationDiscard {
			m.apply(op)
		} else if survivors > 0 {
			m.apply(op)
			survivors--
		}
	}
	m.live.setDiscard(0)
	m.flush()
	m.closed = false
}

// Write implements Engine. It also refuses what would do silent harm in Badger.
func (m *Memory) Write(entries []Entry) (Ticket, error) {
	if err := checkEntries(entries); err != nil {
		return 0, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return 0, ErrClosed
	}
	for _, e := range entries {
		e.Key, e.Value = bytes.Clone(e.Key), bytes.Clone(e.Value)
		if e.Deleted {
			e.Value = nil
		}
		if err := m.checkRewrite(e); err != nil {
			return 0, err
		}
		m.change(operation{operationPut, e})
	}
	return m.written, nil
}

func (m *Memory) checkRewrite(e Entry) error {
	newest, ok := m.live.newest(Entry{Space: e.Space, Key: e.Key, Version: Latest})
	if ok && (newest.Version == Unversioned) != (e.Version == Unversioned) {
		return fmt.Errorf("writing key %.64q both with and without versions", e.Key)
	}
	old, ok := m.live.entries.Get(e)
	if ok && e.Version != Unversioned && (old.Deleted != e.Deleted || !bytes.Equal(old.Value, e.Value)) {
		return fmt.Errorf("writing version %d of key %.64q again with another value", e.Version, e.Key)
	}
	return nil
}

// Flushed implements Engine.
func (m *Memory) Flushed() (Ticket, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return 0, ErrClosed
	}
	return m.flushed, nil
}

// Flush implements Engine.
func (m *Memory) Flush() error { return m.flushAnd(false) }

// Close implements Engine.
func (m *Memory) Close() error { return m.flushAnd(true) }

func (m *Memory) flushAnd(closed bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return ErrClosed
	}
	m.flush()
	m.closed = closed
	return nil
}

// Get implements Engine.
func (m *Memory) Get(space Space, key []byte, at Version) (Entry, bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return Entry{}, false, ErrClosed
	}
	e, ok := m.live.newest(Entry{Space: space, Key: key, Version: at})
	if !ok || e.Deleted {
		return Entry{}, false, nil
	}
	e.Key, e.Value = key, bytes.Clone(e.Value)
	return e, true, nil
}

// Scan implements Engine.
func (m *Memory) Scan(r Range, at Version, visit func(Entry) bool) error {
	var last []byte
	return m.visit(r, visit, func(e Entry) bool {
		if e.Version > at || bytes.Equal(e.Key, last) {
			return false
		}
		last = e.Key
		return !e.Deleted
	})
}

// History implements Engine.
func (m *Memory) History(r Range, at Version, visit func(Entry) bool) error {
	return m.visit(r, visit, func(e Entry) bool { return e.Version <= at })
}

// visit works on a copy of the tree, so that visitors can call the engine.
func (m *Memory) visit(r Range, visit, wanted func(Entry) bool) error {
	m.mu.Lock()
	closed, entries := m.closed, m.live.entries.Copy()
	m.mu.Unlock()
	if closed {
		return ErrClosed
	}
	var lent []byte
	ascend(entries, r, func(e Entry) bool {
		if !wanted(e) {
			return true
		}
		lent = append(append(lent[:0], e.Key...), e.Value...)
		e.Key, e.Value = lent[:len(e.Key):len(e.Key)], lent[len(e.Key):]
		defer clear(lent)
		return visit(e)
	})
	return nil
}

// Discard implements Engine.
func (m *Memory) Discard(v Version) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if v != m.live.discard {
		op := operation{operationDiscard, Entry{Version: v}}
		m.apply(op)
		m.log = append(m.log, op)
	}
}

// Erase implements Engine.
func (m *Memory) Erase(r Range, limit int) (resume []byte, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, ErrClosed
	}
	var found []Entry
	ascend(m.live.entries, r, func(e Entry) bool {
		if len(found) == max(limit, 1) {
			resume = bytes.Clone(e.Key)
			return false
		}
		found = append(found, Entry{Space: e.Space, Key: e.Key, Version: e.Version})
		return true
	})
	for _, e := range found {
		m.change(operation{operationRemove, e})
	}
	return resume, nil
}

// Damage implements Engine.
func (*Memory) Damage() error { return nil }

// Verify implements Engine. Memory has no bytes that could rot.
func (*Memory) Verify(Part) (Part, int64, error) { return 0, 0, nil }
