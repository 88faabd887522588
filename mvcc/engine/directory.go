package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/ristretto/v2/z"
)

// prepareDirectory leaves only what can be trusted after a power cut. The
// value log holds nothing of ours, and a torn one would stop Badger from opening.
func prepareDirectory(o badger.Options) error {
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return err
	}
	if err := checkTables(o); err != nil {
		return err
	}
	files, err := os.ReadDir(o.Dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		if extension := filepath.Ext(file.Name()); extension == memtableExtension || extension == ".vlog" {
			if err := os.Remove(filepath.Join(o.Dir, file.Name())); err != nil {
				return err
			}
		}
	}
	return cmp.Or(checkRoom(o.Dir), syncDirectory(filepath.Dir(filepath.Clean(o.Dir))))
}

// checkTables finds the damage that Badger would not report. Without a manifest
// it deletes every table, and over a bad footer it panics on a goroutine of its own.
func checkTables(o badger.Options) error {
	file, err := os.Open(filepath.Join(o.Dir, badger.ManifestFilename))
	if errors.Is(err, fs.ErrNotExist) {
		tables, err := fs.Glob(os.DirFS(o.Dir), "*"+tableExtension)
		if len(tables) > 0 {
			return fmt.Errorf("there are tables but no %s: %w", badger.ManifestFilename, ErrDamaged)
		}
		return err
	}
	if err != nil {
		return err
	}
	manifest, _, err := badger.ReplayManifestFile(file, o.ExternalMagicVersion, o)
	if err = errors.Join(err, file.Close()); err != nil {
		return fmt.Errorf("%s: %w: %w", badger.ManifestFilename, err, ErrDamaged)
	}
	for id := range manifest.Tables {
		if err := checkTable(o.Dir, id); err != nil {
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

func syncDirectory(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
