package engine

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
)

// tableWith writes entries to a new store, and returns its only table.
func tableWith(t *testing.T, entries ...Entry) (dir, path string, table []byte) {
	dir = t.TempDir()
	b := open(t, dir)
	write(t, b, entries...)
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
		"chunk":     {large[1<<20:][:32], 0, true},
		"chunk key": {large[1<<20:][:32], -17, true},
	} {
		t.Run(name, func(t *testing.T) {
			dir, path, table := tableWith(t,
				Entry{Key: []byte("the key"), Version: 5, Value: []byte("the value")},
				Entry{Key: []byte("gone"), Version: 5, Deleted: true},
				Entry{Key: []byte("large"), Version: 5, Value: large})
			flip(t, path, table, bytes.Index(table, test.near)+test.offset)
			b := open(t, dir)
			errs := []error{b.Scan(Range{}, Latest, everything), b.History(Range{}, Latest, everything)}
			if test.inGet {
				_, _, errSmall := b.Get(0, []byte("the key"), Latest)
				_, _, errLarge := b.Get(0, []byte("large"), Latest)
				errs = append(errs, errors.Join(errSmall, errLarge))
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
		want.put(sequenceEntry(n))
	}
	entries := want.scan(Range{}, Latest)
	dir, path, table := tableWith(t, entries...)
	b := open(t, dir)
	genuine := func(e Entry) bool {
		expectEntries(t, "a damaged table", []Entry{e}, want[string(e.Key)])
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
	if valueBytes := (len(entries) - 1) * len(entries[0].Value); noticed < valueBytes {
		t.Errorf("noticed %d flips, in %d bytes of values alone", noticed, valueBytes)
	}
}

func TestOpenRefusesDamage(t *testing.T) {
	for name, damage := range map[string]func(dir, path string, table []byte){
		"index":         func(_, path string, table []byte) { flip(t, path, table, len(table)-30) },
		"footer":        func(_, path string, table []byte) { flip(t, path, table, len(table)-4) },
		"short table":   func(_, path string, table []byte) { check(t, os.Truncate(path, int64(len(table)/2))) },
		"no table":      func(_, path string, _ []byte) { check(t, os.Remove(path)) },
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
	if check(t, b.Damage()); !errors.Is(verifyAll(b), ErrDamaged) {
		t.Errorf("the pass found %v", verifyAll(b))
	}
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
