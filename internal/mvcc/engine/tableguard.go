package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4/table"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine/badgerhook"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
)

// damageNoteName is an empty file which says that a compaction has read a damaged table.
// Its output has good checksums, so nothing else may show that records were lost.
const damageNoteName = "DAMAGED"

// tableGuard decides which of Badger's flushes and compactions take effect. It implements badgerhook.Observer.
type tableGuard struct {
	compactionGuard
	dir    disk.Dir
	values *valuefile.Set

	// listed has the IDs in the table list, in ascending order.
	listed  atomic.Pointer[[]uint64]
	flushes atomic.Pointer[flushes]
}

// flushes says how far the memtables have been flushed.
type flushes struct {
	// count is the number of memtables since the open, and ticket the last that they held.
	count  int
	ticket Ticket
	// next is closed when this is out of date.
	next chan struct{}
}

func newTableGuard(dir disk.Dir, h *health) *tableGuard {
	g := &tableGuard{dir: dir, compactionGuard: compactionGuard{health: h, begun: map[badgerhook.Compactor]*compaction{}}}
	g.flushes.Store(&flushes{next: make(chan struct{})})
	return g
}

func (g *tableGuard) list(tables tableList) { g.listed.Store(new(slices.Sorted(maps.Keys(tables)))) }

func (g *tableGuard) isListed(id uint64) bool {
	_, found := slices.BinarySearch(*g.listed.Load(), id)
	return found
}

// TablesChanged returns only once the change is in the durable table list.
func (g *tableGuard) TablesChanged(c badgerhook.Change, err error) {
	if failure := g.health.failure(); failure != nil {
		err = failure
	}
	switch {
	case err != nil:
	case len(c.Removed) == 0:
		err = g.commitFlush(c)
	default:
		err = g.commitCompaction(c)
	}
	if err != nil {
		g.health.halt(err)
	}
}

// save makes the change durable, and then shows it to the checks of the tables.
func (g *tableGuard) save(c badgerhook.Change) error {
	err := tableList(c.Tables).save(g.dir)
	if err == nil {
		g.list(tableList(c.Tables))
	}
	return err
}

// commitFlush makes the values durable before a table that refers to them.
func (g *tableGuard) commitFlush(c badgerhook.Change) error {
	before := g.flushes.Load()
	after := &flushes{before.count + 1, before.ticket, make(chan struct{})}
	for _, id := range c.Added {
		_, err := readTable(g.dir.Path(""), id, func(t *table.Table) error {
			after.ticket = max(after.ticket, ticketOf(t.Biggest()))
			return nil
		})
		if err != nil {
			return err
		}
	}
	if err := g.values.Sync(); err != nil {
		return err
	}
	if err := g.save(c); err != nil {
		return err
	}
	g.flushes.Store(after)
	close(before.next)
	return nil
}

// commitCompaction checks the inputs, because Badger reads a damaged block as it is.
func (g *tableGuard) commitCompaction(c badgerhook.Change) error {
	if err := g.checkCompaction(len(c.Added)); err != nil {
		return err
	}
	for _, id := range c.Removed {
		_, err := readTable(g.dir.Path(""), id, verifyBlocks)
		if errors.Is(err, ErrDamaged) {
			g.health.noteDamage(err)
			err = disk.Replace(g.dir, damageNoteName, nil)
		}
		if err != nil {
			return err
		}
	}
	return g.save(c)
}

// FlushFailed halts the goroutine that flushes.
func (g *tableGuard) FlushFailed(err error) { g.health.halt(fmt.Errorf("flushing: %w", err)) }

// MemtableFailed fails the engine.
func (g *tableGuard) MemtableFailed(err error) { g.health.fail(err) }
