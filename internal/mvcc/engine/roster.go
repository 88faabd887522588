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

const rosterName = "TABLES"

// roster gives the level of each table that is part of the store. Its file is
// the truth. Badger's manifest is not: that can name a table whose creation a
// power cut undid, end in a torn write, or record a compaction that lost keys.
type roster map[uint64]uint32

// save needs the tables' contents to be durable.
func (r roster) save(dir disk.Dir) error {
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
	return disk.Replace(dir, rosterName, w.WithChecksum())
}

func loadRoster(dir disk.Dir) (roster, error) {
	// A killed process may have replaced the file and not synced that.
	if err := dir.Sync(); err != nil {
		return nil, err
	}
	return readRoster(dir)
}

// readRoster syncs nothing, and so cannot take a failure that the warden must see.
func readRoster(dir disk.Dir) (roster, error) {
	data, err := disk.ReadFile(dir, rosterName)
	if errors.Is(err, syscall.EIO) {
		return nil, fmt.Errorf("%w: %w", err, ErrDamaged)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return firstRoster(dir)
	}
	if err != nil {
		return nil, err
	}
	r, intact := wire.NewCheckedReader(data)
	if !intact {
		return nil, fmt.Errorf("%s fails its checksum: %w", rosterName, ErrDamaged)
	}
	tables := roster{}
	for range r.Count() {
		id := r.Uint()
		tables[id] = uint32(r.Uint())
	}
	if err := r.Finish(); err != nil {
		return nil, fmt.Errorf("%s: %w: %w", rosterName, err, ErrDamaged)
	}
	return tables, nil
}

// firstRoster is that of a new store. Tables without a roster are damage.
func firstRoster(dir disk.Dir) (roster, error) {
	names, err := dir.List()
	if err != nil || !slices.ContainsFunc(names, func(name string) bool { return filepath.Ext(name) == tableExtension }) {
		return roster{}, err
	}
	return nil, fmt.Errorf("there are tables but no %s: %w", rosterName, ErrDamaged)
}
