package disk

import (
	"errors"
	"io/fs"
	"syscall"
)

// Sync leaves out the file's times, which saves a commit of the file system's
// journal when only blocks that were already written have changed.
func (f osFile) Sync() error {
	for {
		err := syscall.Fdatasync(int(f.Fd()))
		if err == nil {
			return nil
		}
		if !errors.Is(err, syscall.EINTR) {
			return &fs.PathError{Op: "fdatasync", Path: f.Name(), Err: err}
		}
	}
}
