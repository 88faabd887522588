package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	// sectorBytes is the unit of a device's counters, whatever the hardware's is.
	sectorBytes = 512
	// writtenSectorsField is the place of that counter in a device's stat file.
	writtenSectorsField = 6
)

// largestDiskUse returns the most that any one of the members uses.
func largestDiskUse(t harness.T, members ...*harness.Member) (largest int64) {
	for _, m := range members {
		largest = max(largest, harness.DiskUse(t, m.Dir))
	}
	return largest
}

// deviceWrites syncs all file systems, and returns the bytes that anyone has written to the device
// that holds dir. A process's own count would be far too high, since it takes in a whole folio of
// the page cache for each part of one that is written.
func deviceWrites(t harness.T, dir string) int64 {
	var stat unix.Stat_t
	harness.Check(t, "finding the device of "+dir, unix.Stat(dir, &stat))
	device := uint64(stat.Dev) //nolint:unconvert // Its type differs between systems.
	unix.Sync()
	counters, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(device), unix.Minor(device)))
	harness.Check(t, "reading the device's counters, for which TMPDIR must be on a block device", err)
	fields := strings.Fields(string(counters))
	if len(fields) <= writtenSectorsField {
		t.Fatalf("the device's counters are too few: %q", counters)
	}
	sectors, err := strconv.ParseInt(fields[writtenSectorsField], 10, 64)
	harness.Check(t, "reading the sectors written", err)
	return sectors * sectorBytes
}

// printDiskUse compares the space that a member uses with some kind of its bytes.
func printDiskUse(what string, used, bytes int64, kind string) {
	fmt.Printf("  %s: %.0f MB, %.3f of the %s bytes\n", what, float64(used)/1e6, float64(used)/float64(bytes), kind)
}
