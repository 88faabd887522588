package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
)

// OpenShadow opens an engine that starts as the closed one in dir, and keeps
// all that is written to it in scratch, a new directory. It shares dir's tables and
// value files, so it never compacts: Badger empties a table before it deletes it.
func OpenShadow(dir, scratch string, logger *slog.Logger) (*Badger, error) {
	if err := linkFiles(dir, scratch); err != nil {
		return nil, fmt.Errorf("reading the store in %s: %w", dir, err)
	}
	files, err := disk.OpenDir(scratch)
	if err != nil {
		return nil, err
	}
	b, err := openBadger(files, logger, neverCompact)
	if err != nil {
		return nil, fmt.Errorf("opening the store in %s: %w", dir, err)
	}
	return b, nil
}

func linkFiles(dir, scratch string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	err = os.Mkdir(scratch, 0o700)
	for i := 0; i < len(files) && err == nil; i++ {
		name := files[i].Name()
		from, to := filepath.Join(dir, name), filepath.Join(scratch, name)
		if extension := filepath.Ext(name); extension == tableExtension || extension == valuefile.Extension {
			err = os.Symlink(from, to)
		} else if name == tableListName || name == valuefile.ListName || name == damageNoteName {
			var data []byte
			if data, err = os.ReadFile(from); err == nil {
				err = os.WriteFile(to, data, 0o600)
			}
		}
	}
	return err
}
