package disk

import (
	"errors"
	"io/fs"
	"syscall"
)

// Sync is fdatasync, which leaves out the file's times. That saves a commit of the file system's own
// log when only existing blocks have changed.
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
