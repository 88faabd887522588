package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// role is how messages name a directory, and the flag that chooses it.
type role struct{ name, flag string }

var (
	dataRole = role{"data directory", "--data-dir"}
	walRole  = role{"WAL directory", "--wal-dir"}
)

// lock keeps other processes out of a directory, in two ways. The lock on the directory itself needs
// no write, and is the one that a build of format 1 takes. But on NFS it holds only within one
// client. So there is also a lock on a file, which is taken as soon as that file exists, and at the
// latest before anything else is written.
type lock struct {
	role
	dirPath, filePath string
	dir, file         *os.File
}

// takeExisting locks the directory and the lock file, if they exist. It writes nothing.
func (l *lock) takeExisting() error {
	if l.dir == nil {
		dir, err := os.OpenFile(l.dirPath, os.O_RDONLY|unix.O_DIRECTORY, 0)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case errors.Is(err, unix.ENOTDIR):
			return fmt.Errorf("%s %q is not a directory; choose another %s", l.name, l.dirPath, l.flag)
		}
		if l.dir, err = l.flock(dir, err); err != nil {
			return err
		}
	}
	if !present(l.filePath) {
		return nil
	}
	return l.takeFile()
}

// takeFile locks the lock file, and creates it if need be. It opens the file for writing, since NFS
// locks no other.
func (l *lock) takeFile() (err error) {
	if l.file == nil {
		l.file, err = l.flock(os.OpenFile(l.filePath, os.O_RDWR|os.O_CREATE, 0o600))
	}
	return err
}

// flock takes the results of opening a file, and locks that file. If it cannot, it closes the file.
func (l *lock) flock(f *os.File, opening error) (*os.File, error) {
	if opening != nil {
		return nil, fmt.Errorf("cannot open the %s: %w; fix its permissions or choose another %s", l.name, opening, l.flag)
	}
	err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		return f, nil
	}
	_ = f.Close() // Nothing was written through it.
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("%s %q is in use by another process; stop that process or choose another %s", l.name, l.dirPath, l.flag)
	}
	return nil, fmt.Errorf("cannot lock %s %q: %w; choose a %s on a file system that supports flock", l.name, l.dirPath, err, l.flag)
}

func (l *lock) release() (err error) {
	for _, f := range []*os.File{l.file, l.dir} {
		if f != nil {
			err = errors.Join(err, f.Close())
		}
	}
	l.file = nil
	l.dir = nil
	return err
}
