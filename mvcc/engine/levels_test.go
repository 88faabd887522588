package engine

import (
	"bytes"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/y"

	"github.com/hmetcd/hmetcd/raftimpl/disk"
)

func TestAppendingLeavesOldTablesAlone(t *testing.T) {
	files, err := disk.OpenDir(t.TempDir())
	check(t, err)
	b, err := openBadger(files, slog.New(slog.DiscardHandler), func(o *badger.Options) { o.BaseTableSize, o.BaseLevelSize = 512<<10, 2<<20 })
	check(t, err)
	t.Cleanup(func() { check(t, b.Close()) })
	next := 0
	appendRounds := func(rounds int) {
		for range rounds {
			for range levelZeroTables {
				for range 8 {
					next++
					write(t, b, bulkEntry(next, Version(next)))
				}
				check(t, b.Flush())
			}
			for slices.ContainsFunc(b.db.Levels(), func(l badger.LevelInfo) bool { return l.Score >= 1 && l.Level < 6 }) {
				time.Sleep(flushPollInterval)
			}
		}
	}
	tableOf := func(n int) (id uint64) {
		key := appendDataKey(nil, 1, bulkEntry(n, 0).Key)
		for _, table := range b.db.Tables() {
			if table.Level == 6 && bytes.Compare(y.ParseKey(table.Left), key) <= 0 && bytes.Compare(key, y.ParseKey(table.Right)) <= 0 {
				id = table.ID
			}
		}
		return id
	}
	const old = 20
	appendRounds(3)
	before := tableOf(old)
	appendRounds(3)
	if after := tableOf(old); before == 0 || after != before {
		t.Errorf("an old key was in table %d of the last level, and is now in table %d", before, after)
	}
}
