package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/badger/v4/y"
	"github.com/dgraph-io/ristretto/v2/z"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine/badgerhook"
)

const (
	// A round of Patrol takes patrolRound, unless it would have to read faster than maxPatrolBytesPerSecond.
	patrolRound             = 2 * time.Minute
	maxPatrolBytesPerSecond = 64 << 20
)

// Patrol checks the tables' checksums over and over, until ctx ends or there is Damage. Badger cannot
// be made to report a bad block to a read, so this bounds the time for which one can hide a record.
// Any other error costs only a round, and is passed to report.
func (b *Badger) Patrol(ctx context.Context, report func(error)) {
	for ctx.Err() == nil && b.Damage() == nil {
		began, read := time.Now(), int64(0)
		f, err := b.Footprint()
		if err == nil {
			bytesPerSecond := min(float64(max(f.Tables, 1))/patrolRound.Seconds(), maxPatrolBytesPerSecond)
			err = b.checkTables(ctx, func(bytes int64) {
				read = min(read+bytes, f.Tables)
				sleepUntil(ctx, began.Add(time.Duration(float64(read)/bytesPerSecond*float64(time.Second))))
			})
		}
		if b.Damage() != nil {
			return
		}
		if err != nil && ctx.Err() == nil {
			report(err)
		}
		sleepUntil(ctx, began.Add(patrolRound))
	}
}

func sleepUntil(ctx context.Context, t time.Time) {
	select {
	case <-ctx.Done():
	case <-time.After(time.Until(t)):
	}
}

// checkTables checks Badger's checksums of the tables that are listed now, and tells checked the size of each.
func (b *Badger) checkTables(ctx context.Context, checked func(bytes int64)) error {
	for _, id := range *b.guard.listed.Load() {
		bytes, err := b.checkTable(id, verifyBlocks)
		if err = errors.Join(err, ctx.Err()); err != nil {
			b.health.noteDamage(err)
			return err
		}
		checked(bytes)
	}
	return nil
}

// checkTable forgives a table that is no longer listed. It was checked when it was compacted, and Badger empties it afterwards.
func (b *Badger) checkTable(id uint64, check func(*table.Table) error) (bytes int64, err error) {
	if bytes, err = readTable(b.dir, id, check); !b.guard.isListed(id) {
		err = nil
	}
	return bytes, err
}

// Verify implements Engine. A part is a table, and the newest comes first, so
// that a pass ends however much is written meanwhile.
func (b *Badger) Verify(after Part) (Part, int64, error) {
	if !b.inUse.TryRLock() {
		return 0, 0, ErrClosed
	}
	defer b.inUse.RUnlock()
	older := *b.guard.listed.Load()
	if after != 0 {
		end, _ := slices.BinarySearch(older, uint64(after))
		older = older[:end]
	} else if _, err := readTableList(b.guard.dir); err != nil {
		return 0, 0, err
	}
	if len(older) == 0 {
		return 0, 0, nil
	}
	id := older[len(older)-1]
	bytes, err := b.checkTable(id, verifyRecords)
	return Part(id), bytes, err
}

// readTable maps a table for itself, checks its footer and index, and calls use. Badger's own
// handle would not do, since it reads the index unchecked.
func readTable(dir string, id uint64, use func(*table.Table) error) (bytes int64, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("table %s: %w", table.IDToFilename(id), err)
		}
	}()
	path := table.NewFilename(id, dir)
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return 0, fmt.Errorf("it is missing or empty: %w", ErrDamaged)
	}
	mapped, err := z.OpenMmapFile(path, os.O_RDONLY, 0)
	if err != nil {
		return 0, badgerhook.RootCause(err)
	}
	err = useMapping(id, mapped.Data, use)
	return int64(len(mapped.Data)), errors.Join(err, z.Munmap(mapped.Data), mapped.Fd.Close())
}

func useMapping(id uint64, data []byte, use func(*table.Table) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer catchDamage(&err)
	t, err := table.OpenInMemoryTable(data, id, &table.Options{})
	if err != nil {
		return fmt.Errorf("%w: %w", err, ErrDamaged)
	}
	return use(t)
}

func verifyBlocks(t *table.Table) (err error) {
	defer catchDamage(&err)
	if err := t.VerifyChecksum(); err != nil {
		return fmt.Errorf("%w: %w", err, ErrDamaged)
	}
	return nil
}

// verifyRecords checks our checksums as well as Badger's, which a record gets only once it is in a table.
func verifyRecords(t *table.Table) error {
	err := verifyBlocks(t)
	if err != nil {
		return err
	}
	it := t.NewIterator(table.NOCACHE)
	for it.Rewind(); it.Valid() && err == nil; it.Next() {
		_, err = parseRecord(y.ParseKey(it.Key()), stamp(y.ParseTs(it.Key())), it.Value().Value)
	}
	return errors.Join(err, it.Close())
}
