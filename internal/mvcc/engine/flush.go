package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/y"
)

const (
	memtableExtension = ".mem"
	// paddingBytes is both how long a writer can wait behind Flush and what Flush leaves in a table.
	paddingBytes      = 128 << 10
	flushPollInterval = 2 * time.Millisecond
	// flushTimeout ends the wait for a disk that does not answer.
	flushTimeout = 5 * time.Minute
)

var (
	paddingKey = []byte{tagPadding}
	padding    [paddingBytes]byte
)

// durability tracks which tickets are in tables. Memtables become tables in
// order and never split a request, so the newest marker in a table vouches for
// every request up to its own.
type durability struct {
	flushed atomic.Uint64
	// flushing lets the Flush calls that wait for it find their work done.
	flushing sync.Mutex

	mu sync.Mutex
	// levels is how Badger's tree looked before its tables were last listed.
	levels []badger.LevelInfo
}

func newestMarker(db *badger.DB) Ticket {
	var newest uint64
	for _, table := range db.Tables() {
		if key := y.ParseKey(table.Right); len(key) == len(markerKey(0)) && key[0] == tagMarker {
			newest = max(newest, binary.BigEndian.Uint64(key[1:]))
		}
	}
	return Ticket(newest)
}

// Flushed implements Engine.
func (b *Badger) Flushed() (Ticket, error) {
	if !b.inUse.TryRLock() {
		return 0, ErrClosed
	}
	defer b.inUse.RUnlock()
	d := &b.durable
	if b.writer.written.Load() > d.flushed.Load() {
		d.mu.Lock()
		defer d.mu.Unlock()
		// There are seven levels, but there may be thousands of tables.
		if levels := b.db.Levels(); !slices.Equal(levels, d.levels) {
			b.findFlushed()
			d.levels = levels
		}
	}
	return Ticket(d.flushed.Load()), b.health.failure()
}

// findFlushed needs durable.mu. Badger lists a table only once it is in the table list.
func (b *Badger) findFlushed() {
	b.durable.flushed.Store(max(b.durable.flushed.Load(), uint64(newestMarker(b.db))))
}

// Flush implements Engine.
func (b *Badger) Flush() error {
	if !b.inUse.TryRLock() {
		return ErrClosed
	}
	defer b.inUse.RUnlock()
	d := &b.durable
	target := b.writer.written.Load()
	if d.flushed.Load() >= target {
		return nil
	}
	if err := b.health.awaitRoom(); err != nil {
		return err
	}
	d.flushing.Lock()
	defer d.flushing.Unlock()
	deadline := time.Now().Add(flushTimeout)
	for retired := false; ; time.Sleep(flushPollInterval) {
		d.mu.Lock()
		b.findFlushed()
		d.mu.Unlock()
		if err := b.health.failure(); err != nil || d.flushed.Load() >= target {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("flushing the store in %s: no table was written in %v; check the disk", b.dir, flushTimeout)
		}
		if !retired {
			if err := b.retireMemtable(); err != nil {
				return fmt.Errorf("flushing the store in %s: %w", b.dir, err)
			}
			retired = true
		}
	}
}

// retireMemtable fills the memtable, which is the only way to make Badger
// flush it and stay open. Rewriting one key with one stamp takes up room each
// time but leaves one copy. Each memtable has a numbered file, which tells
// when the next has taken over.
func (b *Badger) retireMemtable() error {
	active, err := b.activeMemtable()
	if err != nil {
		return err
	}
	for range memtableBytes/paddingBytes + 1 {
		if !b.hasMemtable(active) || b.hasMemtable(active+1) {
			break
		}
		if err := b.writer.pad(); err != nil {
			return err
		}
	}
	return nil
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

func (b *Badger) activeMemtable() (int, error) {
	files, err := os.ReadDir(b.dir)
	active := 0
	for _, file := range files {
		if name, ok := strings.CutSuffix(file.Name(), memtableExtension); ok {
			number, _ := strconv.Atoi(name)
			active = max(active, number)
		}
	}
	return active, err
}

func (b *Badger) hasMemtable(number int) bool {
	_, err := os.Stat(filepath.Join(b.dir, fmt.Sprintf("%05d%s", number, memtableExtension)))
	return !errors.Is(err, fs.ErrNotExist)
}
