package engine

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
)

// tableWith writes entries to a new store, and returns its only table.
func tableWith(t *testing.T, entries ...Entry) (dir, path string, table []byte) {
	b := open(t, t.TempDir())
	write(t, b, entries...)
	return onlyTable(t, b)
}

// onlyTable closes b, which has not been flushed yet, and returns its table.
func onlyTable(t *testing.T, b *Badger) (dir, path string, table []byte) {
	dir = b.dir
	check(t, b.Close())
	paths, err := filepath.Glob(filepath.Join(dir, "*.sst"))
	check(t, err)
	table, err = os.ReadFile(paths[0])
	check(t, err)
	return dir, paths[0], table
}

func flip(t *testing.T, path string, table []byte, offset int) {
	t.Helper()
	table[offset] ^= 1
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	check(t, err)
	_, err = file.WriteAt(table[offset:offset+1], int64(offset))
	check(t, errors.Join(err, file.Close()))
}

func everything(Entry) bool { return true }

func TestDamageIsAnError(t *testing.T) {
	large := noise(0, 3<<20)
	for name, test := range map[string]struct {
		near   []byte
		offset int
		inGet  bool
	}{
		"value":     {[]byte("the value"), 0, true},
		"checksum":  {[]byte("the value"), -2, true},
		"version":   {[]byte("the key"), len("the key") + 7, true},
		"key":       {[]byte("the key"), 0, false},
		"deletion":  {[]byte("gone"), 0, false},
		"meta":      {[]byte("the meta"), 0, true},
		"reference": {[]byte("the meta"), len("the meta"), true},
		"chunk":     {large[1<<20:][:32], 0, true},
		"chunk key": {large[1<<20:][:32], -17, true},
	} {
		t.Run(name, func(t *testing.T) {
			b := open(t, t.TempDir())
			write(t, b, Entry{Key: []byte("the key"), Version: 5, Value: []byte("the value")},
				Entry{Key: []byte("gone"), Version: 5, Deleted: true},
				Entry{Key: []byte("filed"), Version: 5, Meta: []byte("the meta"), Value: noise(1, minFiledBytes)})
			writeFormat1(t, b, Entry{Key: []byte("large"), Version: 5, Value: large})
			dir, path, table := onlyTable(t, b)
			flip(t, path, table, bytes.Index(table, test.near)+test.offset)
			b = open(t, dir)
			errs := []error{b.Scan(Range{}, Latest, everything), b.History(Range{}, Latest, everything)}
			if test.inGet {
				_, _, errSmall := b.Get(0, []byte("the key"), Latest)
				_, _, errLarge := b.Get(0, []byte("large"), Latest)
				_, _, errFiled := b.Get(0, []byte("filed"), Latest)
				errs = append(errs, errors.Join(errSmall, errLarge, errFiled))
			}
			for i, err := range errs {
				if !errors.Is(err, ErrDamaged) {
					t.Errorf("read %d returned %v", i, err)
				}
			}
		})
	}
}

// Damage to a block's own structure can hide a record, but must neither invent one nor panic.
func TestNoFlippedBitGivesAWrongEntry(t *testing.T) {
	want := model{}
	for n := 0; n < 12; n += 2 {
		e := sequenceEntry(n)
		// Only the first value goes to a value file.
		if n > 0 {
			e.Value = e.Value[:minFiledBytes-1]
		}
		want.put(e)
	}
	entries := want.scan(Range{}, Latest)
	dir, path, table := tableWith(t, entries...)
	b := open(t, dir)
	genuine := func(e Entry) bool {
		expectEntries(t, "a damaged table", []Entry{loaded(t, b, e)}, want[string(e.Key)])
		return true
	}
	noticed := 0
	// Badger checks its index when it opens a table, and reads it in place from then on.
	for offset := range bytes.LastIndex(table, entries[len(entries)-1].Value) {
		flip(t, path, table, offset)
		err := b.Scan(Range{}, Latest, genuine)
		for _, e := range entries {
			if got, ok, _ := b.Get(0, e.Key, Latest); ok {
				genuine(got)
			}
		}
		if errors.Is(err, ErrDamaged) {
			noticed++
		}
		flip(t, path, table, offset)
	}
	if valueBytes := (len(entries) - 2) * len(entries[1].Value); noticed < valueBytes {
		t.Errorf("noticed %d flips, in %d bytes of values alone", noticed, valueBytes)
	}
}

func TestOpenRefusesDamage(t *testing.T) {
	for name, damage := range map[string]func(dir, path string, table []byte){
		"index":         func(_, path string, table []byte) { flip(t, path, table, len(table)-30) },
		"footer":        func(_, path string, table []byte) { flip(t, path, table, len(table)-4) },
		"short table":   func(_, path string, table []byte) { check(t, os.Truncate(path, int64(len(table)/2))) },
		"no table":      func(_, path string, _ []byte) { check(t, os.Remove(path)) },
		"no value list": func(dir, _ string, _ []byte) { check(t, os.Remove(filepath.Join(dir, valuefile.ListName))) },
		"no value file": func(dir, _ string, _ []byte) { check(t, os.Remove(valueFiles(t, dir)[0])) },
		"no table list": func(dir, _ string, _ []byte) { check(t, os.Remove(filepath.Join(dir, tableListName))) },
	} {
		dir, path, table := tableWith(t, sequenceEntry(0))
		damage(dir, path, table)
		if _, err := OpenBadger(dir, slog.New(slog.DiscardHandler)); !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: opening returned %v", name, err)
		}
	}
}

func verifyAll(b *Badger) (err error) {
	for part, first := Part(0), true; err == nil && (first || part != 0); first = false {
		part, _, err = b.Verify(part)
	}
	return err
}

func TestVerifyNoticesAFlipAnywhere(t *testing.T) {
	dir, path, table := tableWith(t, sequenceEntry(0), sequenceEntry(2), Entry{Key: []byte("gone"), Version: 5, Deleted: true})
	b := open(t, dir)
	check(t, errors.Join(b.Damage(), verifyAll(b)))
	missed := 0
	for offset := range table {
		flip(t, path, table, offset)
		if !errors.Is(verifyAll(b), ErrDamaged) {
			missed++
		}
		flip(t, path, table, offset)
	}
	if missed > 0 {
		t.Errorf("missed %d flips in %d bytes", missed, len(table))
	}
}

func TestVerifyNoticesWhatACompactionHasCopied(t *testing.T) {
	dir, path, table := tableWith(t, Entry{Key: []byte("the key"), Version: 5, Value: []byte("the value")})
	flip(t, path, table, bytes.Index(table, []byte("the value")))
	b := open(t, dir)
	if !errors.Is(b.Damage(), ErrDamaged) {
		t.Errorf("the open found %v", b.Damage())
	}
	check(t, errors.Join(b.Reclaim(t.Context()), b.Close()))
	b = open(t, dir)
	// The new table's blocks have good checksums, so only those of the records can tell.
	check(t, b.checkTables(t.Context(), func(int64) {}))
	expect.Error(t, verifyAll(b), ErrDamaged)
}

func TestACompactionOverDamageIsRememberedThroughARestart(t *testing.T) {
	dir, path, table := tableWith(t, Entry{Key: []byte("the key"), Version: 5, Value: []byte("the value")})
	b := open(t, dir)
	write(t, b, Entry{Key: []byte("the key"), Version: 6})
	b.Discard(6)
	// The compaction drops the damaged record, and leaves no trace of it in any table.
	flip(t, path, table, bytes.Index(table, []byte("the value")))
	check(t, b.Damage())
	compact(t, b)
	expect.Error(t, b.Damage(), ErrDamaged)
	b = open(t, afterKill(t, b))
	check(t, verifyAll(b))
	expect.Error(t, b.Damage(), ErrDamaged)
}

func TestPatrolFindsAFlippedBitWithinARound(t *testing.T) {
	dir, path, table := tableWith(t, sequenceEntry(0))
	b := open(t, dir)
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		var patrol sync.WaitGroup
		patrol.Go(func() { b.Patrol(ctx, func(err error) { t.Error(err) }) })
		// The worst moment is just after the table was checked.
		time.Sleep(3*patrolRound + time.Second)
		check(t, b.Damage())
		flip(t, path, table, 0)
		flipped := time.Now()
		patrol.Wait()
		expect.Error(t, b.Damage(), ErrDamaged)
		if took := time.Since(flipped); took > patrolRound {
			t.Errorf("it took %v", took)
		}
	})
}

func TestACrashLoopOverDamageTurnsCompactionsOff(t *testing.T) {
	dir, path, table := tableWith(t, sequenceEntry(0))
	flip(t, path, table, 0)
	for range maxStrikes {
		t.Cleanup(strikes{dir}.add())
	}
	b := open(t, dir)
	write(t, b, sequenceEntry(1))
	if err := b.Reclaim(t.Context()); !errors.Is(err, ErrDamaged) {
		t.Errorf("reclaiming returned %v", err)
	}
	if check(t, b.Close()); (strikes{dir}).count() != 0 {
		t.Error("a clean stop left the strikes")
	}
}
