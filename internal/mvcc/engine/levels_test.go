package engine

import (
	"bytes"
	"cmp"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/y"

	"github.com/hmetcd/hmetcd/internal/disk"
)

func awaitCompactions(b *Badger) {
	for slices.ContainsFunc(b.db.Levels(), func(l badger.LevelInfo) bool { return l.Score >= 1 && l.Level < 6 }) {
		time.Sleep(levelZeroPoll)
	}
}

func TestAppendingLeavesOldTablesAlone(t *testing.T) {
	files, err := disk.OpenDir(t.TempDir())
	check(t, err)
	b, err := openBadger(files, slog.New(slog.DiscardHandler), func(o *badger.Options) { o.BaseTableSize, o.BaseLevelSize = 512<<10, 2<<20 })
	check(t, err)
	t.Cleanup(func() { check(t, b.Close()) })
	keepInline(b)
	next := 0
	appendRounds := func(rounds int) {
		for range rounds {
			for range levelZeroTables {
				for range 8 {
					next++
					write(t, b, bulkEntry(next, Version(next)))
				}
				check(t, b.flushToLevelZero())
			}
			awaitCompactions(b)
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

func openPlain(t *testing.T) *Badger {
	b, err := OpenBadger(t.TempDir(), slog.New(slog.DiscardHandler))
	check(t, err)
	t.Cleanup(func() { check(t, b.Close()) })
	return b
}

func TestATableOfAppendedKeysSpansNoOlderKey(t *testing.T) {
	b := openPlain(t)
	for _, key := range []string{"old", "recent"} {
		write(t, b, Entry{Space: 1, Key: []byte(key), Version: 2, Value: noise(1, 2*maxBodyBytes)})
		check(t, b.flushToLevelZero())
	}
	newest := slices.MaxFunc(b.db.Tables(), func(a, b badger.TableInfo) int { return cmp.Compare(a.ID, b.ID) })
	if got, want := y.ParseKey(newest.Left), appendDataKey(nil, 1, []byte("recent")); !bytes.Equal(got, want) {
		t.Errorf("the newest table starts at %q, want %q", got, want)
	}
}

func TestOnlyTheNewestMarkerIsKept(t *testing.T) {
	b := openPlain(t)
	for range 1000 {
		write(t, b, Entry{Space: 1, Key: []byte("k")})
	}
	check(t, b.Reclaim(t.Context()))
	var records uint32
	for _, table := range b.db.Tables() {
		records += table.KeyCount
	}
	if records != 3 {
		t.Errorf("the tables have %d records, want the key, the padding and a marker", records)
	}
}
