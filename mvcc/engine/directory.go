package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/ristretto/v2/z"

	"github.com/hmetcd/hmetcd/raftimpl/disk"
)

// prepareDirectory leaves only what can be trusted after a power cut. The
// value log holds nothing of ours, and a torn one would stop Badger from opening.
func prepareDirectory(dir disk.Dir) (roster, error) {
	tables, err := loadRoster(dir)
	if err != nil {
		return nil, err
	}
	if err := checkTables(dir.Path(""), tables); err != nil {
		return nil, err
	}
	names, err := dir.List()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		id, isTable := table.ParseFileID(name)
		_, listed := tables[id]
		if extension := filepath.Ext(name); extension == memtableExtension || extension == ".vlog" || isTable && !listed {
			if err := dir.Remove(name); err != nil {
				return nil, err
			}
		}
	}
	if err := cmp.Or(checkRoom(dir.Path("")), checkFileSizeLimit()); err != nil {
		return nil, err
	}
	return tables, tables.save(dir)
}

// checkTables finds the damage that Badger would not report: over a bad footer
// it panics on a goroutine of its own.
func checkTables(dir string, tables roster) error {
	for id := range tables {
		if err := checkTable(dir, id); err != nil {
			return fmt.Errorf("table %s: %w", table.IDToFilename(id), err)
		}
	}
	return nil
}

func checkTable(dir string, id uint64) (err error) {
	path := table.NewFilename(id, dir)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("it is missing: %w", ErrDamaged)
	}
	mapped, err := z.OpenMmapFile(path, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, mapped.Close(-1)) }()
	defer catchDamage(&err)
	if _, err := table.OpenInMemoryTable(mapped.Data, id, &table.Options{}); err != nil {
		return fmt.Errorf("%w: %w", err, ErrDamaged)
	}
	return nil
}
