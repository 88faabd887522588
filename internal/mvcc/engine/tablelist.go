package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const tableListName = "TABLES"

// tableList gives the level of each table that is part of the store. Its file is the authority
// on that. Badger's manifest is not: it can name a table whose creation a power cut undid, end
// in a torn write, or record a compaction that lost keys.
type tableList map[uint64]uint32

// save needs the tables' contents to be durable.
func (r tableList) save(dir disk.Dir) error {
	// Badger syncs a flushed table, but not its name.
	if err := dir.Sync(); err != nil {
		return err
	}
	var w wire.Writer
	w.Count(len(r))
	for _, id := range slices.Sorted(maps.Keys(r)) {
		w.Uint(id)
		w.Uint(uint64(r[id]))
	}
	return disk.Replace(dir, tableListName, w.WithChecksum())
}

func loadTableList(dir disk.Dir) (tableList, error) {
	// A killed process may have replaced the file and not synced that.
	if err := dir.Sync(); err != nil {
		return nil, err
	}
	return readTableList(dir)
}

// readTableList syncs nothing, and so cannot take a failure that the compaction guard must see.
func readTableList(dir disk.Dir) (tableList, error) {
	data, err := disk.ReadFile(dir, tableListName)
	if errors.Is(err, syscall.EIO) {
		return nil, fmt.Errorf("%w: %w", err, ErrDamaged)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return firstTableList(dir)
	}
	if err != nil {
		return nil, err
	}
	r, intact := wire.NewCheckedReader(data)
	if !intact {
		return nil, fmt.Errorf("%s fails its checksum: %w", tableListName, ErrDamaged)
	}
	tables := tableList{}
	for range r.Count() {
		id := r.Uint()
		tables[id] = uint32(r.Uint())
	}
	if err := r.Finish(); err != nil {
		return nil, fmt.Errorf("%s: %w: %w", tableListName, err, ErrDamaged)
	}
	return tables, nil
}

// firstTableList returns the empty list of a new store. If there are tables, the missing list is damage.
func firstTableList(dir disk.Dir) (tableList, error) {
	names, err := dir.List()
	if err != nil || !slices.ContainsFunc(names, func(name string) bool { return filepath.Ext(name) == tableExtension }) {
		return tableList{}, err
	}
	return nil, fmt.Errorf("there are tables but no %s: %w", tableListName, ErrDamaged)
}
