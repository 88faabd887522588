package harness

import (
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"
)

// DiskUse is what du would say of a directory.
func DiskUse(t T, dir string) int64 {
	t.Helper()
	total, err := MeasureDiskUse(dir)
	Check(t, "measuring "+dir, err)
	return total
}

// MeasureDiskUse is DiskUse for a goroutine that may not end the test.
func MeasureDiskUse(dir string) (total int64, err error) {
	const blockBytes = 512
	err = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * blockBytes
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // The server has deleted the file since it was listed.
		}
		return err
	})
	return total, err
}
