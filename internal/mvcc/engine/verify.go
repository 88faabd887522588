package engine

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/badger/v4/y"
)

// Damage implements Engine.
func (b *Badger) Damage() error { return b.damage }

// Verify implements Engine. A part is a table, and the newest comes first, so
// that a pass ends however much is written meanwhile.
func (b *Badger) Verify(after Part) (Part, int64, error) {
	if !b.inUse.TryRLock() {
		return 0, 0, ErrClosed
	}
	defer b.inUse.RUnlock()
	// Badger's own list would read each table's index, unchecked.
	tables, err := readTableList(b.files)
	if err != nil {
		return 0, 0, err
	}
	var id uint64
	for listed := range tables {
		if after == 0 || listed < uint64(after) {
			id = max(id, listed)
		}
	}
	if id == 0 {
		return 0, 0, nil
	}
	// Unlike a mapping, a copy outlives the table, and a bad sector is an error and no signal.
	data, err := os.ReadFile(table.NewFilename(id, b.dir))
	if errors.Is(err, syscall.EIO) || errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("%w: %w", err, ErrDamaged)
	} else if err == nil {
		err = verifyRecords(id, data)
	}
	if err != nil {
		// Badger empties a table that it has no more use for.
		tables, listErr := readTableList(b.files)
		if _, listed := tables[id]; listed {
			return Part(id), int64(len(data)), fmt.Errorf("table %s: %w", table.IDToFilename(id), err)
		}
		err = listErr
	}
	return Part(id), int64(len(data)), err
}

// verifyRecords checks our checksums as well as Badger's, because a compaction
// copies a damaged record into a block with a good one.
func verifyRecords(id uint64, data []byte) (err error) {
	t, err := openTable(id, data)
	if err == nil {
		err = verifyBlocks(t)
	}
	if err != nil {
		return err
	}
	defer catchDamage(&err)
	it := t.NewIterator(table.NOCACHE)
	for it.Rewind(); it.Valid() && err == nil; it.Next() {
		_, err = parseRecord(y.ParseKey(it.Key()), stamp(y.ParseTs(it.Key())), it.Value().Value)
	}
	return errors.Join(err, it.Close())
}

// openTable checks the footer and the index.
func openTable(id uint64, data []byte) (t *table.Table, err error) {
	defer catchDamage(&err)
	if t, err = table.OpenInMemoryTable(data, id, &table.Options{}); err != nil {
		return nil, fmt.Errorf("%w: %w", err, ErrDamaged)
	}
	return t, nil
}

func verifyBlocks(t *table.Table) (err error) {
	defer catchDamage(&err)
	if err := t.VerifyChecksum(); err != nil {
		return fmt.Errorf("%w: %w", err, ErrDamaged)
	}
	return nil
}
