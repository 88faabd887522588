package engine

import (
	"log/slog"
	"testing"

	"github.com/dgraph-io/badger/v4"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/expect"
)

func TestTablesAreFragmentedIfTheyAreManyAndSmall(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		tables              int
		bytes, maxOpenFiles int64
		want                bool
	}{
		{400, 1600 * mib, 4096, false},
		{600, 2400 * mib, 4096, true},
		{600, 9000 * mib, 4096, false},
		{4000, 16000 * mib, 1 << 20, false},
		{5000, 20000 * mib, 1 << 20, true},
	} {
		levels := []badger.LevelInfo{{NumTables: c.tables, Size: c.bytes, TargetFileSize: 16 * mib}}
		if got := footprintOf(levels, 0, c.maxOpenFiles).Fragmented; got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestReclaimJoinsTheSmallTablesOfAppendedKeys(t *testing.T) {
	files, err := disk.OpenDir(t.TempDir())
	expect.Error(t, err, nil)
	b, err := openBadger(files, slog.New(slog.DiscardHandler), func(o *badger.Options) {
		o.BaseTableSize, o.BaseLevelSize, o.BlockSize, o.TableSizeMultiplier = 64<<10, 256<<10, 4<<10, 4
	})
	expect.Error(t, err, nil)
	t.Cleanup(func() { expect.Error(t, b.Close(), nil) })
	next := 0
	for range 4 * levelZeroTables {
		var entries []Entry
		for range 500 {
			next++
			entries = append(entries, Entry{Key: podKey(next), Version: Version(next), Value: noise(next, 400)})
		}
		write(t, b, entries...)
		expect.Error(t, b.flushToLevelZero(), nil)
	}
	awaitCompactions(b)
	before := len(b.db.Tables())
	expect.Error(t, b.Reclaim(t.Context()), nil)
	if after := len(b.db.Tables()); after > before/2 {
		t.Errorf("%d tables have become %d", before, after)
	}
}
