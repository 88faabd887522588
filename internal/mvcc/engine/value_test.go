package engine

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
)

func valueFiles(t *testing.T, dir string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*"+valuefile.Extension))
	check(t, err)
	return paths
}

// soleFile returns the one file in dir that has an extension.
func soleFile(t *testing.T, dir, extension string) (path string, contents []byte) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*"+extension))
	check(t, err)
	expect.Equal(t, "files that end in "+extension, len(paths), 1)
	contents, err = os.ReadFile(paths[0])
	check(t, err)
	return paths[0], contents
}

const filedValueBytes = 4 << 10

// filed is an entry whose value goes to a value file.
func filed(key string, v Version) Entry {
	return Entry{Key: []byte(key), Version: v, Meta: []byte(key), Value: noise(int(v), filedValueBytes)}
}

func TestOnlyALargeVersionedValueNeedsALoad(t *testing.T) {
	b := open(t, t.TempDir())
	for key, test := range map[string]struct {
		version   Version
		bytes     int
		needsLoad bool
	}{
		"small": {1, minFiledBytes - 1, false}, "large": {1, minFiledBytes, true}, "unversioned": {Unversioned, 2 << 20, false},
	} {
		want := Entry{Key: []byte(key), Version: test.version, Meta: []byte("meta"), Value: noise(1, test.bytes)}
		write(t, b, want)
		got, _, err := b.Get(0, want.Key, Latest)
		check(t, err)
		expect.Equal(t, key+" needs a Load", got.NeedsLoad(), test.needsLoad)
		expectEntries(t, key, []Entry{loaded(t, b, got)}, []Entry{want})
	}
}

func TestAReplayKeepsItsReference(t *testing.T) {
	b := spreadAt(open(t, t.TempDir()), 300, 1)
	var entries []Entry
	for v := range Version(40) {
		entries = append(entries, filed("k", v+1))
	}
	write(t, b, entries[:30]...)
	check(t, b.Flush())
	before := history(t, b, Range{}, Latest)
	write(t, b, entries[30:]...)

	b = spreadAt(open(t, afterKill(t, b)), 300, 2)
	size := b.values.Size()
	write(t, b, entries[:30]...)
	expect.Equal(t, "bytes of values", b.values.Size(), size)
	write(t, b, entries[30:]...)
	collectAll(t, b)
	compact(t, b)
	after := history(t, b, Range{}, 30)
	expectEntries(t, "History", after, before)
	for i := range after {
		expect.Equal(t, "a reference", after[i].Ref, before[i].Ref)
	}
	expectEntries(t, "the last version", get(t, b, 0, []byte("k"), Latest), entries[39:])
}

// Within one request the second record takes the place of the first. In two, they could reach two tables.
func TestAVersionThatIsRepeatedInTheNextRequestKeepsItsReference(t *testing.T) {
	b, e := open(t, t.TempDir()), filed("k", 1)
	entries := []Entry{e}
	for len(entries) < maxRequestRecords {
		entries = append(entries, Entry{Space: 1, Key: []byte("filler")})
	}
	write(t, b, append(entries, e)...)
	expect.Equal(t, "values that were filed", b.values.Size()/filedValueBytes, 1)
}

func TestADamagedValueIsConfinedAndCanBeMended(t *testing.T) {
	b, hit, other := open(t, t.TempDir()), filed("hit", 2), filed("other", 3)
	write(t, b, filed("hit", 1), hit, other)
	path, contents := soleFile(t, b.dir, valuefile.Extension)
	flip(t, path, contents, bytes.Index(contents, hit.Value)+100)
	// A collection moves the value as it is.
	b.Discard(2)
	collectAll(t, b)
	expect.Equal(t, "values that are left", b.values.Size()/filedValueBytes, 2)

	e, _, err := b.Get(0, hit.Key, Latest)
	check(t, err)
	_, err = b.Load(e)
	expect.Error(t, err, ErrValueDamaged)
	expect.Equal(t, "the error is ErrDamaged too", errors.Is(err, ErrDamaged), false)
	expectEntries(t, "its neighbour", get(t, b, 0, other.Key, Latest), []Entry{other})

	e.Value = hit.Value[1:]
	expect.Error(t, b.Mend(e), ErrValueDamaged)
	e.Value = hit.Value
	check(t, errors.Join(b.Mend(e), b.Damage()))
	expectEntries(t, "after a restart", scan(t, open(t, afterKill(t, b)), Range{}, Latest), []Entry{hit, other})
}

func TestAReferenceLoadsOnlyItsOwnVersion(t *testing.T) {
	b := open(t, t.TempDir())
	write(t, b, filed("k", 1))
	e := get(t, b, 0, []byte("k"), Latest)[0]
	for _, wrong := range []Entry{{Space: 1, Key: e.Key, Version: 1}, {Key: []byte("l"), Version: 1}, {Key: e.Key, Version: 2}} {
		wrong.Ref = e.Ref
		_, err := b.Load(wrong)
		expect.Error(t, err, ErrValueDamaged)
	}
}

// No other replica has an unversioned value, so it cannot be mended.
func TestADamagedUnversionedValueIsDamageToTheStore(t *testing.T) {
	b := open(t, t.TempDir())
	write(t, b, Entry{Key: []byte("k"), Value: noise(1, 2<<20)})
	path, contents := soleFile(t, b.dir, valuefile.Extension)
	flip(t, path, contents, len(contents)/2)
	_, _, err := b.Get(0, []byte("k"), Latest)
	expect.Error(t, err, ErrDamaged)
}
