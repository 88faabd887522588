package disk_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, dir disk.Dir, name, text string) disk.File {
	t.Helper()
	f, err := dir.Create(name)
	check(t, err)
	_, err = f.WriteAt([]byte(text), 0)
	check(t, errors.Join(err, f.Sync()))
	return f
}

func readAll(t *testing.T, f disk.File) string {
	t.Helper()
	size, err := f.Size()
	check(t, err)
	data, err := io.ReadAll(io.NewSectionReader(f, 0, size+1))
	check(t, err)
	return string(data)
}

// describe spells a directory as name=text pairs.
func describe(t *testing.T, dir disk.Dir) string {
	t.Helper()
	names, err := dir.List()
	check(t, err)
	for i, name := range names {
		f, err := dir.Open(name)
		check(t, err)
		names[i] += "=" + readAll(t, f)
		check(t, f.Close())
	}
	return strings.Join(names, " ")
}

func TestBothKindsBehaveAlike(t *testing.T) {
	onDisk, err := disk.OpenDir(t.TempDir())
	check(t, err)
	for name, dir := range map[string]disk.Dir{"os": onDisk, "memory": simdisk.New()} {
		t.Run(name, func(t *testing.T) {
			f := create(t, dir, "b", "abcdef")
			check(t, f.Truncate(2))
			_, err := f.WriteAt([]byte("x"), 3)
			check(t, errors.Join(err, f.Truncate(5)))
			check(t, create(t, dir, "b", "new").Close())
			if got := readAll(t, f); got != "ab\x00x\x00" {
				t.Errorf("the replaced file holds %q", got)
			}
			check(t, f.Close())
			if _, err := f.WriteAt([]byte("x"), 0); !errors.Is(err, fs.ErrClosed) || f.Sync() == nil {
				t.Errorf("using a closed file: %v", err)
			}

			for _, name := range []string{"d", "c", "a"} {
				check(t, create(t, dir, name, name).Close())
			}
			check(t, errors.Join(dir.Rename("d", "a"), dir.Remove("c"), dir.Sync()))
			if got := describe(t, dir); got != "a=d b=new" {
				t.Errorf("the directory holds %q", got)
			}
			_, err = dir.Open("c")
			for _, err := range []error{err, dir.Remove("c"), dir.Rename("c", "e")} {
				if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), dir.Path("c")) {
					t.Errorf("a missing file: %v", err)
				}
			}
		})
	}
}

func TestOpenDirIsPrivate(t *testing.T) {
	top := filepath.Join(t.TempDir(), "data")
	dir, err := disk.OpenDir(filepath.Join(top, "wal"))
	check(t, err)
	check(t, create(t, dir, "f", "").Close())
	for path, want := range map[string]fs.FileMode{top: 0o700, dir.Path(""): 0o700, dir.Path("f"): 0o600} {
		info, err := os.Stat(path)
		check(t, err)
		if got := info.Mode().Perm(); got != want {
			t.Errorf("%s has mode %v, want %v", path, got, want)
		}
	}
	if _, err := disk.OpenDir(dir.Path("f")); err == nil {
		t.Error("a file was taken for a directory")
	}
}

// outcomes lists what crashes make of a directory, as view sees it.
func outcomes(t *testing.T, prepare func(*simdisk.Dir), view func(string) string) []string {
	seen := map[string]bool{}
	for seed := range uint64(500) {
		var runs [2]string
		for i := range runs {
			m, r := simdisk.New(), rand.New(rand.NewPCG(seed, 0))
			prepare(m)
			m.Crash(r)
			runs[i] = describe(t, m)
			if m.Crash(r); describe(t, m) != runs[i] {
				t.Fatalf("seed %d: a second crash changed something", seed)
			}
		}
		if runs[0] != runs[1] {
			t.Fatalf("seed %d gave two outcomes", seed)
		}
		seen[view(runs[0])] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func TestCrashTearsAtSectors(t *testing.T) {
	sector := func(letter string) string { return strings.Repeat(letter, disk.SectorBytes) }
	got := outcomes(t, func(m *simdisk.Dir) {
		f := create(t, m, "f", sector("o")+sector("o"))
		_, err := f.WriteAt(bytes.Repeat([]byte("n"), 2*disk.SectorBytes), disk.SectorBytes)
		check(t, errors.Join(err, m.Sync()))
	}, strings.NewReplacer("f=", "", sector("o"), "O", sector("n"), "N", sector("\x00"), "0").Replace)
	if want := []string{"ON", "ON0", "ONN", "OO", "OO0", "OON"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCrashLosesDirectoryChanges(t *testing.T) {
	got := outcomes(t, func(m *simdisk.Dir) {
		create(t, m, "a", "old")
		create(t, m, "b", "new")
		create(t, m, "c", "")
		check(t, errors.Join(m.Sync(), m.Rename("b", "a"), m.Remove("c")))
	}, strings.TrimSpace)
	if want := []string{"a=new", "a=new c=", "a=old b=new", "a=old b=new c="}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	got = outcomes(t, func(m *simdisk.Dir) { check(t, create(t, m, "a", "text").Truncate(1)) }, strings.TrimSpace)
	if want := []string{"", "a=t", "a=text"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFailAfter(t *testing.T) {
	m := simdisk.New()
	m.FailAfter(4)
	f := create(t, m, "f", "kept")
	readAll(t, f)
	check(t, m.Sync())

	m.FailAfter(100)
	_, writeErr := f.WriteAt([]byte("lost"), 0)
	_, listErr := m.List()
	if slices.Contains([]error{writeErr, listErr, f.Sync(), m.Remove("f")}, nil) {
		t.Error("an operation succeeded without power")
	}
	m.Crash(rand.New(rand.NewPCG(1, 1)))
	if got := describe(t, m); got != "f=kept" {
		t.Errorf("the directory holds %q", got)
	}
	if err := f.Truncate(0); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("a file opened before the crash: %v", err)
	}
}
