package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// OpenDir returns the directory at path. It creates any part of the path that is missing, durably
// and with access for the owner only.
func OpenDir(path string) (Dir, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		err = makeDir(path)
	}
	if err != nil {
		return nil, fmt.Errorf("opening directory: %w", err)
	}
	return osDir(path), nil
}

func makeDir(path string) error {
	parent := filepath.Dir(path)
	if _, err := os.Stat(parent); errors.Is(err, fs.ErrNotExist) {
		if err := makeDir(parent); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	// Sync the parent even if the directory existed, since a killed process may have created it and
	// not synced that. If we may not read the parent, then no such process created anything in it.
	if err := osDir(parent).Sync(); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

type osDir string

func (d osDir) Path(name string) string { return filepath.Join(string(d), name) }

func (d osDir) List() ([]string, error) {
	entries, err := os.ReadDir(string(d))
	if err != nil {
		return nil, err
	}
	var names []string
	for _, e := range entries {
		if !e.IsDir() {
			names = append(names, e.Name())
		}
	}
	return names, nil
}

// Create unlinks rather than truncates, so that readers of the old file keep it.
func (d osDir) Create(name string) (File, error) {
	if err := d.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return d.open(name, os.O_CREATE|os.O_EXCL)
}

func (d osDir) Open(name string) (File, error) { return d.open(name, 0) }

func (d osDir) open(name string, flags int) (File, error) {
	f, err := os.OpenFile(d.Path(name), os.O_RDWR|flags, 0o600)
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}

func (d osDir) Rename(from, to string) error { return os.Rename(d.Path(from), d.Path(to)) }

func (d osDir) Remove(name string) error { return os.Remove(d.Path(name)) }

func (d osDir) Sync() error {
	f, err := os.Open(string(d))
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// osFile is a File. It uses the Sync of os.File, which is F_FULLFSYNC on macOS, except on Linux.
type osFile struct{ *os.File }

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
