package engine

import (
	"testing"
)

// mergeTables compacts the tables and leaves the memtable alone. That stands for
// any compaction of two lower levels, which leaves the upper ones alone.
func mergeTables(t *testing.T, b *Badger) {
	t.Helper()
	_, err := b.takeTurn(t.Context(), func() int { return 1 })
	check(t, err)
}

// sinkTables moves all that b holds to the last level, and puts above it what makes the next merge rewrite that level.
func sinkTables(t *testing.T, b *Badger) {
	t.Helper()
	compact(t, b)
	check(t, b.touchTables())
}

func TestAVersionThatArrivesBeneathADeletionStaysDeleted(t *testing.T) {
	b := open(t, t.TempDir())
	write(t, b, hotVersions(9, 21)...)
	sinkTables(t, b)
	write(t, b, hotVersions(1, 8)...)
	for _, deletion := range []Version{10, 20} {
		b.Discard(deletion)
		mergeTables(t, b)
		expectEntries(t, "Get", get(t, b, 0, hotKey, deletion), nil)
	}
}

func TestASegmentThatArrivesBeneathADeletionStaysDeleted(t *testing.T) {
	b := spreadAt(open(t, t.TempDir()), 300, 1)
	write(t, b, hotVersions(100, 140)...)
	write(t, b, hotVersions(91, 92)...)
	sinkTables(t, b)
	write(t, b, hotVersions(93, 99)...)
	write(t, b, hotVersions(81, 90)...)
	b.Discard(100)
	mergeTables(t, b)
	expectEntries(t, "Get", get(t, b, 0, hotKey, 100), nil)
	b.Discard(141)
	expectNothingStored(t, b)
}

func TestAReplayIntoAClosedSegmentLeavesNothingBehind(t *testing.T) {
	b := spreadAt(open(t, t.TempDir()), 300, 1)
	write(t, b, hotVersions(1, 40)...)
	check(t, b.Close())
	b = spreadAt(open(t, b.dir), 300, 1)
	sinkTables(t, b)
	write(t, b, hotVersions(1, 40)...)
	b.Discard(41)
	mergeTables(t, b)
	expectNothingStored(t, b)
}
