// Package simengine is a storage engine in memory, for tests and the cluster
// simulator. It keeps the contract of engine.Engine and nothing more, and it can
// crash. The tests of package engine run it and Badger against one model.
package simengine

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

// Engine is a deterministic engine.Engine. Whatever the contract allows Badger to
// do eventually, it does at once, so that code which relies on more fails a test.
// It drops the versions that Discard gave up, deletions included, and it wipes an
// entry's bytes when the visit of that entry ends. It leaves out the values of about
// half the versions, however small they are, so that their readers must call Load.
type Engine struct {
	flushBytes int

	mu     sync.Mutex
	closed bool
	// live is what readers see, and durable is what live was at the last flush.
	live, durable versionTree
	// log has the operations since the last flush, and unflushed counts their keys' and values' bytes.
	log       []operation
	unflushed int
	// Each entry that is written or erased takes one ticket.
	written, flushed engine.Ticket
}

var _ engine.Engine = (*Engine)(nil)

type operationKind int

const (
	operationPut operationKind = iota
	operationRemove
	operationDiscard // uses only the entry's version
)

type operation struct {
	kind  operationKind
	entry engine.Entry
}

// New returns an empty engine that flushes by itself after every flushBytes of keys and values.
func New(flushBytes int) *Engine {
	return &Engine{flushBytes: flushBytes, live: newVersionTree(), durable: newVersionTree()}
}

func (m *Engine) apply(op operation) {
	switch op.kind {
	case operationPut:
		m.live.put(op.entry)
	case operationRemove:
		m.live.remove(op.entry)
	case operationDiscard:
		m.live.setDiscard(op.entry.Version)
	}
}

func (m *Engine) change(op operation) {
	m.apply(op)
	m.log = append(m.log, op)
	m.written++
	m.unflushed += len(op.entry.Key) + len(op.entry.Meta) + len(op.entry.Value)
	if m.unflushed >= m.flushBytes {
		m.flush()
	}
}

func (m *Engine) flush() {
	m.durable, m.log, m.unflushed, m.flushed = m.live.clone(), nil, 0, m.written
}

// Crash loses a random suffix of the unflushed writes and opens the engine again,
// even after Close. Every Discard since the last flush still applies to what
// survives, because Badger's compactions do not wait for later writes to be flushed.
func (m *Engine) Crash(random *rand.Rand) {
	m.mu.Lock()
	defer m.mu.Unlock()
	survivors := random.IntN(int(m.written-m.flushed) + 1)
	m.live, m.written = m.durable, m.flushed+engine.Ticket(survivors)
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

// Write implements engine.Engine. It also refuses the rewrites that the contract
// forbids, which Badger would accept and then answer wrongly.
func (m *Engine) Write(entries []engine.Entry) (engine.Ticket, error) {
	if err := engine.CheckEntries(entries); err != nil {
		return 0, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return 0, engine.ErrClosed
	}
	for _, e := range entries {
		e.Key, e.Meta, e.Value, e.Ref = bytes.Clone(e.Key), bytes.Clone(e.Meta), bytes.Clone(e.Value), engine.Ref{}
		if e.Deleted {
			e.Meta, e.Value = nil, nil
		}
		if err := m.checkRewrite(e); err != nil {
			return 0, err
		}
		m.change(operation{operationPut, e})
	}
	return m.written, nil
}

func (m *Engine) checkRewrite(e engine.Entry) error {
	newest, ok := m.live.newest(engine.Entry{Space: e.Space, Key: e.Key, Version: engine.Latest})
	if ok && (newest.Version == engine.Unversioned) != (e.Version == engine.Unversioned) {
		return fmt.Errorf("writing key %.64q both with and without versions", e.Key)
	}
	old, ok := m.live.entries.Get(e)
	if ok && e.Version != engine.Unversioned && (old.Deleted != e.Deleted || !bytes.Equal(old.Meta, e.Meta) || !bytes.Equal(old.Value, e.Value)) {
		return fmt.Errorf("writing version %d of key %.64q again with another value", e.Version, e.Key)
	}
	return nil
}

// Flushed implements engine.Engine.
func (m *Engine) Flushed() (engine.Ticket, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return 0, engine.ErrClosed
	}
	return m.flushed, nil
}

// Flush implements engine.Engine.
func (m *Engine) Flush() error { return m.flushAnd(false) }

// Close implements engine.Engine.
func (m *Engine) Close() error { return m.flushAnd(true) }

func (m *Engine) flushAnd(closed bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return engine.ErrClosed
	}
	m.flush()
	m.closed = closed
	return nil
}

// Get implements engine.Engine.
func (m *Engine) Get(space engine.Space, key []byte, at engine.Version) (engine.Entry, bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return engine.Entry{}, false, engine.ErrClosed
	}
	e, ok := m.live.newest(engine.Entry{Space: space, Key: key, Version: at})
	if !ok || e.Deleted {
		return engine.Entry{}, false, nil
	}
	e = asRead(e)
	e.Key, e.Meta, e.Value = key, bytes.Clone(e.Meta), bytes.Clone(e.Value)
	return e, true, nil
}

// asRead returns a stored entry as a read shows it.
func asRead(e engine.Entry) engine.Entry {
	if e.Version%2 == 1 && len(e.Value) > 0 {
		e.Ref.Bytes, e.Value = uint32(len(e.Value)), nil
	}
	return e
}

// Load implements engine.Engine.
func (m *Engine) Load(e engine.Entry) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, engine.ErrClosed
	}
	stored, ok := m.live.entries.Get(e)
	if !ok {
		return nil, engine.ErrDiscarded
	}
	return bytes.Clone(stored.Value), nil
}

// Mend implements engine.Engine. No value is ever damaged here, so it only checks that it is given the right one.
func (m *Engine) Mend(e engine.Entry) error {
	stored, err := m.Load(e)
	switch {
	case err != nil:
		return err
	case len(stored) != len(e.Value):
		return engine.ErrValueDamaged
	case !bytes.Equal(stored, e.Value):
		return fmt.Errorf("mending version %d of key %.64q with another value", e.Version, e.Key)
	default:
		return nil
	}
}

// Scan implements engine.Engine.
func (m *Engine) Scan(r engine.Range, at engine.Version, visit func(engine.Entry) bool) error {
	var last []byte
	return m.visit(r, visit, func(e engine.Entry) bool {
		if e.Version > at || bytes.Equal(e.Key, last) {
			return false
		}
		last = e.Key
		return !e.Deleted
	})
}

// History implements engine.Engine.
func (m *Engine) History(r engine.Range, at engine.Version, visit func(engine.Entry) bool) error {
	return m.visit(r, visit, func(e engine.Entry) bool { return e.Version <= at })
}

// visit works on a copy of the tree, so that visitors can call the engine.
func (m *Engine) visit(r engine.Range, visit, wanted func(engine.Entry) bool) error {
	m.mu.Lock()
	closed, entries := m.closed, m.live.entries.Copy()
	m.mu.Unlock()
	if closed {
		return engine.ErrClosed
	}
	var lent []byte
	ascend(entries, r, func(e engine.Entry) bool {
		if !wanted(e) {
			return true
		}
		e = asRead(e)
		lent = append(append(append(lent[:0], e.Key...), e.Meta...), e.Value...)
		meta, value := len(e.Key), len(e.Key)+len(e.Meta)
		e.Key, e.Meta, e.Value = lent[:meta:meta], lent[meta:value:value], lent[value:]
		defer clear(lent)
		return visit(e)
	})
	return nil
}

// Discard implements engine.Engine.
func (m *Engine) Discard(v engine.Version) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if v != m.live.discard {
		op := operation{operationDiscard, engine.Entry{Version: v}}
		m.apply(op)
		m.log = append(m.log, op)
	}
}

// Erase implements engine.Engine.
func (m *Engine) Erase(r engine.Range, limit int) (resume []byte, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, engine.ErrClosed
	}
	var found []engine.Entry
	ascend(m.live.entries, r, func(e engine.Entry) bool {
		if len(found) == max(limit, 1) {
			resume = bytes.Clone(e.Key)
			return false
		}
		found = append(found, engine.Entry{Space: e.Space, Key: e.Key, Version: e.Version})
		return true
	})
	for _, e := range found {
		m.change(operation{operationRemove, e})
	}
	return resume, nil
}

// Damage implements engine.Engine.
func (*Engine) Damage() error { return nil }

// Verify implements engine.Engine. Bytes in memory are never damaged.
func (*Engine) Verify(engine.Part) (engine.Part, int64, error) { return 0, 0, nil }
