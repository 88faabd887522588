package engine

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestFreeSpaceIsCountedInFragments(t *testing.T) {
	if got := freeBytes(&unix.Statfs_t{Bavail: 1000, Bsize: 1 << 20, Frsize: 4096}); got != 1000*4096 {
		t.Errorf("1,000 fragments of 4 KiB count as %.0f bytes", got)
	}
}
