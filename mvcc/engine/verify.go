package engine

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/dgraph-io/badger/v4"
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
	var id uint64
	for _, t := range b.db.Tables() {
		if after == 0 || t.ID < uint64(after) {
			id = max(id, t.ID)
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
	// Badger empties a table that it has no more use for.
	if err == nil || !slices.ContainsFunc(b.db.Tables(), func(t badger.TableInfo) bool { return t.ID == id }) {
		return Part(id), int64(len(data)), nil
	}
	return Part(id), int64(len(data)), fmt.Errorf("table %s: %w", table.IDToFilename(id), err)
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
