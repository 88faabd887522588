package engine

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/y"
)

const (
	// paddingBytes is both how long a writer can wait behind Flush and what Flush leaves in a table.
	paddingBytes = 128 << 10
	// flushTimeout ends the wait for a disk that does not answer.
	flushTimeout = 5 * time.Minute
)

var (
	paddingKey = []byte{tagSegment}
	padding    [paddingBytes]byte
)

// ticketOf is given a table's largest key, with its stamp. Memtables become tables in order and
// never split a request, so a marker in a table vouches for every request up to its own.
func ticketOf(largest []byte) Ticket {
	if key := y.ParseKey(largest); len(key) == len(markerKey(0)) && key[0] == tagMarker {
		return Ticket(binary.BigEndian.Uint64(key[1:]))
	}
	return 0
}

// newestMarker looks at every table that Badger reads from.
func newestMarker(db *badger.DB) (newest Ticket) {
	for _, table := range db.Tables() {
		newest = max(newest, ticketOf(table.Right))
	}
	return newest
}

// Flushed implements Engine.
func (b *Badger) Flushed() (Ticket, error) {
	if !b.inUse.TryRLock() {
		return 0, ErrClosed
	}
	defer b.inUse.RUnlock()
	return b.guard.flushes.Load().ticket, b.health.failure()
}

// Flush implements Engine.
func (b *Badger) Flush() error {
	if !b.inUse.TryRLock() {
		return ErrClosed
	}
	defer b.inUse.RUnlock()
	target := Ticket(b.writer.written.Load())
	if b.guard.flushes.Load().ticket >= target {
		return nil
	}
	if err := b.health.awaitRoom(); err != nil {
		return err
	}
	b.flushing.Lock()
	defer b.flushing.Unlock()
	timeout := time.After(flushTimeout)
	for retired := false; ; retired = true {
		done := b.guard.flushes.Load()
		if err := b.health.failure(); err != nil || done.ticket >= target {
			return err
		}
		if !retired {
			if err := b.retireMemtable(); err != nil {
				return fmt.Errorf("flushing the store in %s: %w", b.dir, err)
			}
		}
		select {
		case <-done.next:
		case <-b.health.failed.Done():
		case <-timeout:
			return fmt.Errorf("flushing the store in %s: no table was written in %v; check the disk", b.dir, flushTimeout)
		}
	}
}

// retireMemtable fills the memtable, which is the only way to make Badger
// flush it and stay open. Rewriting one key with one stamp takes up room each
// time but leaves one copy.
func (b *Badger) retireMemtable() error {
	active := b.activeMemtable()
	for range memtableBytes/paddingBytes + 1 {
		if b.activeMemtable() > active {
			break
		}
		if err := b.writer.pad(); err != nil {
			return err
		}
	}
	return nil
}

// activeMemtable returns the number of the memtable that takes writes. The memtables between
// it and the last one that was flushed all have their files, unless a flush ends meanwhile.
func (b *Badger) activeMemtable() int {
	for {
		done := b.guard.flushes.Load()
		active := done.count + 1
		for b.hooks.HasMemtable(active + 1) {
			active++
		}
		if b.guard.flushes.Load() == done {
			return active
		}
	}
}

// pad gives the padding the newest version there is. Badger moves a level's oldest
// table down first, and so the last one, whose keys are soon replaced, stays where it is.
func (w *writer) pad() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.add(paddingKey, record{stamp: stampOf(Latest), body: padding[:]})
	w.commit()
	return w.err
}
