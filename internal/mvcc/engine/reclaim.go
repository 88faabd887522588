package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/y"
)

const (
	// turnLength is how long Reclaim holds back flushes and Badger's own
	// compactions, if no single merge takes longer.
	turnLength = 10 * time.Second
	// levelZeroPoll is how often Reclaim looks for the table of its flush.
	levelZeroPoll = 2 * time.Millisecond
	// touchStamp lies beneath every other stamp, so a deletion there hides nothing.
	touchStamp stamp = 1
)

var errTurnOver = errors.New("the turn is over")

// Reclaim rewrites every table, without the records that were discarded, erased or
// replaced before the call. It needs room for a copy of those that stay, and leaves
// the value files to Collect. Reads and writes go on meanwhile.
func (b *Badger) Reclaim(ctx context.Context) error {
	if !b.inUse.TryRLock() {
		return ErrClosed
	}
	defer b.inUse.RUnlock()
	if b.db.Opts().NumCompactors == 0 {
		return fmt.Errorf("compactions are off: %w", b.Damage())
	}
	b.reclaiming.Lock()
	defer b.reclaiming.Unlock()
	if err := b.touchTables(); err != nil {
		return err
	}
	var newest uint64
	for _, table := range b.db.Tables() {
		newest = max(newest, table.ID)
	}
	old := func() int {
		return len(slices.DeleteFunc(b.db.Tables(), func(t badger.TableInfo) bool { return t.ID > newest }))
	}
	for {
		before := old()
		if flat, err := b.takeTurn(ctx, old); flat || err != nil {
			return err
		}
		switch old() {
		case 0:
			return nil
		case before:
			// Writes keep Flatten busy with the upper levels, and Badger copes better alone.
			select {
			case <-ctx.Done():
			case <-b.closing.Done():
			case <-time.After(turnLength):
			}
		}
	}
}

// touchTables puts a key within each table into level 0. Badger rewrites a
// table only to merge one from a higher level into it.
func (b *Badger) touchTables() error {
	for {
		if err := b.flushToLevelZero(); err != nil {
			return err
		}
		tables := b.db.Tables()
		if len(tables) == 0 {
			return nil
		}
		if err := b.writer.touch(tables); err != nil {
			return err
		}
		// Flatten leaves a lone level as it is, so level 0 must have spilled into another.
		if tables[len(tables)-1].Level > 0 || len(tables) >= levelZeroTables {
			return b.flushToLevelZero()
		}
	}
}

// flushToLevelZero also waits until Badger reads from the new table, which is a little later, or much later if level 0 is full.
func (b *Badger) flushToLevelZero() error {
	err := b.Flush()
	for flushed := b.guard.flushes.Load().ticket; err == nil && newestMarker(b.db) < flushed; err = cmp.Or(b.health.failure(), b.closing.Err()) {
		time.Sleep(levelZeroPoll)
	}
	return err
}

func (w *writer) touch(tables []badger.TableInfo) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, table := range tables {
		key := y.ParseKey(table.Right)
		w.reserve(1, len(key))
		w.add(key, record{stamp: touchStamp, flags: flagDeleted})
	}
	_, err := w.finish()
	return err
}

// takeTurn merges levels for a while, and reports whether only one is left.
// Each flush would have Flatten start again from level 0, so only those that a
// full memtable calls for may happen.
func (b *Badger) takeTurn(ctx context.Context, old func() int) (flat bool, err error) {
	b.flushing.Lock()
	defer b.flushing.Unlock()
	start, flushed := time.Now(), newestMarker(b.db)
	mayMerge := func() error {
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case b.closing.Err() != nil:
			return ErrClosed
		case time.Since(start) > turnLength, newestMarker(b.db) > flushed && old() == 0:
			return errTurnOver
		}
		return nil
	}
	err = b.health.await(func() error { return b.hooks.Flatten(b.db, mayMerge) })
	if err != nil && !errors.Is(err, errTurnOver) {
		return false, fmt.Errorf("reclaiming space in %s: %w", b.dir, err)
	}
	return err == nil, nil
}
