package main

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	// storedKeyBytes is what a key takes beside its value.
	storedKeyBytes = 60
	// bytesPerFile is how much a member can hold, even of small values, for each file that it may open.
	bytesPerFile = 2_000_000
)

// checkRoom refuses a run that the member's reserve would end with NOSPACE, long after it began.
func checkRoom(t harness.T, s scaleSettings) {
	stored := uint64(slices.Max(s.sizes)) * uint64(s.valueBytes+storedKeyBytes)
	harness.Check(t, "making sure of room for --keys and --value-bytes", checkFreeSpace(roomFor(slices.Max(s.sizes), s.valueBytes)))
	var files unix.Rlimit
	harness.Check(t, "asking for the limit on open files", unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
	if want := stored / bytesPerFile; files.Max < want {
		t.Fatalf("the hard limit on open files is %d, and this needs %d: raise it, or lower --keys or --value-bytes", files.Max, want)
	}
}

// roomFor is the disk space that a member needs for so many random values, its reserve included.
func roomFor(values, valueBytes int) uint64 {
	return uint64(values) * uint64(valueBytes+storedKeyBytes) * 9 / 4
}

// checkFreeSpace fails unless the disk that holds the data directories has so many bytes free.
func checkFreeSpace(want uint64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(os.TempDir(), &disk); err != nil {
		return fmt.Errorf("asking for the free space: %w", err)
	}
	if free := disk.Bavail * uint64(disk.Bsize); free < want {
		return fmt.Errorf("%s has %d MB free, and this needs %d: set TMPDIR, or make the run smaller", os.TempDir(), free/1e6, want/1e6)
	}
	return nil
}
