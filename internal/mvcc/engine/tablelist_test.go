package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/dgraph-io/badger/v4"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

func TestADamagedTableListIsRefused(t *testing.T) {
	dir, want := simdisk.New(), tableList{1: 0, 300: 6, 1 << 40: 5}
	check(t, want.save(dir))
	if got, err := loadTableList(dir); !maps.Equal(got, want) {
		t.Fatalf("got %v, error %v", got, err)
	}
	whole, err := disk.ReadFile(dir, tableListName)
	check(t, err)
	for i := range whole {
		flipped := slices.Clone(whole)
		flipped[i] ^= 1 << (i % 8)
		for _, data := range [][]byte{flipped, whole[:i]} {
			check(t, disk.Replace(dir, tableListName, data))
			if got, err := loadTableList(dir); !errors.Is(err, ErrDamaged) {
				t.Errorf("%x gave %v, error %v", data, got, err)
			}
		}
	}
}

func TestAnOpenStoreIsNotOpenedAgain(t *testing.T) {
	dir := t.TempDir()
	b := open(t, dir)
	if _, err := OpenBadger(dir, slog.New(slog.DiscardHandler)); err == nil {
		t.Error("it was")
	}
	writeSequence(t, b, 0, 1)
	check(t, b.Close())
	if n := survivors(t, open(t, dir)); n != 1 {
		t.Errorf("%d entries, want 1", n)
	}
}

func TestTheTableListOutlastsBadgersRewriteOfItsManifest(t *testing.T) {
	if os.Getenv("HMETCD_ROUNDS") == "" {
		t.Skip("it syncs 10,000 tables; run make check-disks")
	}
	dir := t.TempDir()
	files, err := disk.OpenDir(dir)
	check(t, err)
	// A table ends only after a whole block.
	b, err := openBadger(files, slog.New(slog.DiscardHandler), func(o *badger.Options) { o.BaseTableSize, o.BlockSize = 4<<10, 4<<10 })
	check(t, err)
	writeSequence(t, b, 0, 1)
	compact(t, b)
	manifest := filepath.Join(dir, badger.ManifestFilename)
	first, err := os.Stat(manifest)
	check(t, err)
	for now, round := first, 0; os.SameFile(first, now); round++ {
		if round > 20 {
			t.Fatal("Badger never rewrote its manifest")
		}
		// No merge both reads and writes many tables, which with such small ones could deadlock.
		for _, deleted := range []bool{false, true} {
			for i := range 2000 {
				write(t, b, Entry{Space: 2, Key: fmt.Append(nil, i), Value: padding[:4<<10], Deleted: deleted})
			}
			compact(t, b)
		}
		now, err = os.Stat(manifest)
		check(t, err)
	}
	writeSequence(t, b, 1, 2)
	compact(t, b)
	check(t, b.Close())
	if n := survivors(t, open(t, dir)); n != 3 {
		t.Errorf("%d entries, want 3", n)
	}
}
