package main

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	// storedKeyBytes is what a key takes beside its value.
	storedKeyBytes = 60
	// bytesPerFile is how much a member can hold for each file that it may open.
	bytesPerFile = 1_000_000
)

// checkRoom refuses a run that the member's reserve would end with NOSPACE, long after it began.
func checkRoom(t harness.T, s scaleSettings) {
	stored := uint64(slices.Max(s.sizes)) * uint64(s.valueBytes+storedKeyBytes)
	var disk unix.Statfs_t
	harness.Check(t, "asking for the free space", unix.Statfs(os.TempDir(), &disk))
	if free, want := disk.Bavail*uint64(disk.Bsize), stored*9/4; free < want {
		t.Fatalf("%s has %d MB free, and this needs %d: set TMPDIR, or lower --keys or --value-bytes", os.TempDir(), free/1e6, want/1e6)
	}
	var files unix.Rlimit
	harness.Check(t, "asking for the limit on open files", unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
	if want := stored / bytesPerFile; files.Max < want {
		t.Fatalf("the hard limit on open files is %d, and this needs %d: raise it, or lower --keys or --value-bytes", files.Max, want)
	}
}
