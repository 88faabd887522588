package datadir

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// lostAndFound is in the root of many file systems, and belongs to fsck.
	lostAndFound = "lost+found"
	// draftSuffix names a file that replaceFile has not finished.
	draftSuffix = ".tmp"
)

// fileSystem is the calls that change a directory. A change survives a power
// cut only after a SyncDir of the folder in which it was made.
type fileSystem interface {
	Mkdir(path string) error
	// WriteFile makes a file or replaces its contents, and syncs those.
	WriteFile(path string, contents io.Reader) error
	Symlink(target, path string) error
	Rename(from, to string) error
	RemoveAll(path string) error
	SyncDir(path string) error
}

// files is a variable so that a test can stop at any call, and cut the power.
var files fileSystem = osFiles{}

type osFiles struct{}

func (osFiles) Mkdir(path string) error           { return os.Mkdir(path, 0o700) }
func (osFiles) Symlink(target, path string) error { return os.Symlink(target, path) }
func (osFiles) Rename(from, to string) error      { return os.Rename(from, to) }
func (osFiles) RemoveAll(path string) error       { return os.RemoveAll(path) }

func (osFiles) WriteFile(path string, contents io.Reader) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = io.Copy(f, contents); err == nil {
		err = f.Sync()
	}
	return cmp.Or(err, f.Close())
}

func (osFiles) SyncDir(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return cmp.Or(f.Sync(), f.Close())
}

// inOrder calls the functions in turn, and stops at the first error.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// makeDir is os.MkdirAll whose result survives a power cut.
func makeDir(path string) error {
	path = filepath.Clean(path)
	parent := filepath.Dir(path)
	if !present(path) && parent != path {
		// This also syncs a parent that exists, which a killed process may have just made.
		if err := makeDir(parent); err != nil {
			return err
		}
		if err := files.Mkdir(path); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	// Sync the parent even if the folder existed, since a killed process may have created it and not
	// synced that. If we may not read the parent, then no such process created anything in it.
	if err := files.SyncDir(parent); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

// replaceFile writes a file so that a crash leaves the old one or the new.
func replaceFile(path string, contents io.Reader) error {
	draft := path + draftSuffix
	if err := files.WriteFile(draft, contents); err != nil {
		_ = files.RemoveAll(draft) // It may be what filled the disk. The next attempt overwrites it.
		return err
	}
	if err := files.Rename(draft, path); err != nil {
		return err
	}
	return files.SyncDir(filepath.Dir(path))
}

// ensureFile writes a file unless it is there.
func ensureFile(path, text string) error {
	if !present(path) {
		if err := files.WriteFile(path, strings.NewReader(text)); err != nil {
			return err
		}
	}
	return files.SyncDir(filepath.Dir(path))
}

func copyFile(from, to string) error {
	f, err := os.Open(from)
	if err != nil {
		return err
	}
	return cmp.Or(replaceFile(to, f), f.Close())
}

// remove durably removes a file or a tree, which may be missing.
func remove(path string) error {
	if err := files.RemoveAll(path); err != nil {
		return err
	}
	if err := files.SyncDir(filepath.Dir(path)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// removeIfEmpty removes a folder, unless it is a mount or a link, or holds something.
func removeIfEmpty(path string) error {
	if entries, err := os.ReadDir(path); err != nil || len(entries) > 0 || isLink(path) {
		return nil //nolint:nilerr // What cannot be listed is not an empty folder.
	}
	if err := remove(path); !errors.Is(err, unix.EBUSY) {
		return err
	}
	return nil
}

// removeFiles durably removes the files of a folder. It leaves the folder, which
// may be a mount or a link, and the folders in it, which are not the node's data.
func removeFiles(folder string) error {
	names, err := filesIn(folder)
	if err != nil || !present(folder) {
		return err
	}
	for _, name := range names {
		if err := files.RemoveAll(filepath.Join(folder, name)); err != nil {
			return err
		}
	}
	return files.SyncDir(folder)
}

// move durably moves a file or a folder, and can be repeated after a crash at any point. It uses one
// rename where that is possible. Otherwise it moves a folder entry by entry, and copies each file,
// so at most one file exists twice at any time.
func move(from, to string) error {
	if !present(from) {
		// A killed process may have moved it and not synced that.
		return syncFoldersOf(to, from)
	}
	if err := makeDir(filepath.Dir(to)); err != nil {
		return err
	}
	if isDir(from) && (isLink(from) || present(to)) {
		return moveEntries(from, to)
	}
	switch err := files.Rename(from, to); {
	case err == nil:
		return syncFoldersOf(to, from)
	case !errors.Is(err, unix.EXDEV) && !errors.Is(err, unix.EBUSY):
		return err
	case isDir(from):
		return moveEntries(from, to)
	}
	if err := copyFile(from, to); err != nil {
		return err
	}
	return remove(from)
}

func moveEntries(from, to string) error {
	entries, err := os.ReadDir(from)
	if err = cmp.Or(err, makeDir(to)); err != nil {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); name != lostAndFound {
			if err := move(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
				return err
			}
		}
	}
	// A killed process may have moved the last entry and not synced that.
	if err := cmp.Or(files.SyncDir(to), files.SyncDir(from)); err != nil {
		return err
	}
	return removeIfEmpty(from)
}

// syncFoldersOf syncs the folder of each path, if it exists.
func syncFoldersOf(paths ...string) error {
	for _, path := range paths {
		if err := files.SyncDir(filepath.Dir(path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// filesIn returns the names of what is not a folder, and none if folder is missing.
func filesIn(folder string) (names []string, err error) {
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// holdsFiles reports whether a folder holds any file other than the named ones. It returns true for
// a folder that cannot be listed, to be safe.
func holdsFiles(folder string, except ...string) bool {
	names, err := filesIn(folder)
	return err != nil || slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(except, name) })
}

func present(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// isDir reports whether path is a folder, or a link to one.
func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&fs.ModeSymlink != 0
}
