package engine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
)

// expectMiB frees all that b may, and checks the size of its tables and value files, to within the padding and a little more.
func expectMiB(t *testing.T, b *Badger, want int) {
	t.Helper()
	collectAll(t, b)
	compact(t, b)
	size := int(b.values.Size())
	for _, table := range b.db.Tables() {
		size += int(table.UncompressedSize)
	}
	if size>>20 != want {
		t.Fatalf("the files hold %d bytes, want %d MiB", size, want)
	}
}

func TestLargeValuesGoWithTheirVersions(t *testing.T) {
	dir := t.TempDir()
	b := open(t, dir)
	large := func(key string, v Version) Entry {
		return Entry{Key: []byte(key), Version: v, Value: noise(int(v), 2<<20)}
	}
	write(t, b, large("replaced", 1), large("deleted", 1), large("backwards", 3), large("backwards", 2))
	write(t, b, large("unversioned", 0), large("unversioned", 0), large("deleted", 1))
	expectMiB(t, b, 10)

	check(t, b.Close())
	b = open(t, dir)
	write(t, b, Entry{Key: []byte("unversioned")}, Entry{Key: []byte("replaced"), Version: 4},
		Entry{Key: []byte("deleted"), Version: 5, Deleted: true},
		Entry{Key: noise(0, maxPlainKey+2<<20), Version: 6, Deleted: true})
	for discard, want := range []int{2: 10, 3: 8, 4: 6, 5: 4, 6: 2} {
		if want > 0 {
			b.Discard(Version(discard))
			expectMiB(t, b, want)
		}
	}
}

func TestAValueWithoutARecordIsFreed(t *testing.T) {
	dir := t.TempDir()
	b := open(t, dir)
	kept := Entry{Key: []byte("k"), Value: noise(1, 2<<20)}
	write(t, b, kept)
	_, err := b.values.Append([]byte("nobody"), noise(2, 3<<20))
	check(t, errors.Join(err, b.values.Commit()))
	check(t, b.Close())
	b = open(t, dir)
	expectMiB(t, b, 2)
	expectEntries(t, "Scan", scan(t, b, Range{}, Latest), []Entry{kept})
}

func TestEraseFreesSpaceWithoutDiscard(t *testing.T) {
	b := open(t, t.TempDir())
	for v := range Version(3) {
		write(t, keepInline(b), Entry{Key: []byte("inline"), Version: v + 1, Value: noise(0, 700<<10)})
		b.writer.filedBytes = minFiledBytes
		write(t, b, Entry{Key: []byte("large"), Version: v + 1, Value: noise(0, 1<<20)},
			Entry{Key: []byte("unversioned"), Value: noise(0, 1<<20)})
	}
	write(t, b, Entry{Space: 1, Key: []byte("kept"), Value: noise(0, 1<<20)})
	expectMiB(t, b, 7)
	calls := 0
	for r := (Range{}); calls == 0 || r.Start != nil; calls++ {
		var err error
		r.Start, err = b.Erase(r, 2)
		check(t, err)
	}
	if calls != 4 {
		t.Errorf("7 versions took %d calls with a limit of 2", calls)
	}
	expectMiB(t, b, 1)
}

func TestLargeGroupOfLongKeysIsSorted(t *testing.T) {
	b, want := open(t, t.TempDir()), model{}
	for i := range 2*maxSortBytes/maxPlainKey + 1 {
		e := Entry{Key: append(make([]byte, maxPlainKey), fmt.Sprint(i)...), Version: 1, Deleted: i%5 == 0}
		write(t, b, e)
		want.put(e)
	}
	expectEntries(t, "History", history(t, b, Range{}, Latest), want.history(Range{}, Latest))
}

func TestWriteOfManyRequests(t *testing.T) {
	b := open(t, t.TempDir())
	entries := make([]Entry, 3*maxRequestRecords)
	for i := range entries {
		entries[i] = Entry{Key: binary.BigEndian.AppendUint32(nil, uint32(i)), Version: 1}
	}
	write(t, b, entries...)
	if !slices.EqualFunc(scan(t, b, Range{}, Latest), entries, sameEntry) {
		t.Error("Scan differs from what was written")
	}
	if b.db.MaxBatchCount() <= maxRequestRecords+2 || b.db.MaxBatchSize() <= maxRequestBytes+1024 {
		t.Errorf("Badger would split a request: it takes %d records, %d bytes", b.db.MaxBatchCount(), b.db.MaxBatchSize())
	}
}

func TestFlush(t *testing.T) {
	b := open(t, t.TempDir())
	ticket := writeSequence(t, b, 0, 10)
	if flushed, _ := b.Flushed(); flushed >= ticket {
		t.Fatalf("ticket %d is flushed while still in the memtable", ticket)
	}
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			err := b.Flush()
			if flushed, _ := b.Flushed(); err != nil || flushed < ticket {
				t.Errorf("Flush returned %v at ticket %d of %d", err, flushed, ticket)
			}
		})
	}
	callers.Wait()
	check(t, b.flushToLevelZero())
	if tables := b.db.Tables(); len(tables) != 1 || tables[0].UncompressedSize > 2*paddingBytes {
		t.Errorf("want one small table, got %d, the first of %d bytes", len(tables), tables[0].UncompressedSize)
	}
}

func TestANewStoreHasNothingToFlush(t *testing.T) {
	b := open(t, t.TempDir())
	expect.Equal(t, "the ticket of no entries", write(t, b), 0)
	check(t, b.flushToLevelZero())
	expect.Equal(t, "tables", len(b.db.Tables()), 0)
}

func TestScanOutlivesALargeUnversionedValue(t *testing.T) {
	b, key := open(t, t.TempDir()), []byte("k")
	put := func(n int) { write(t, b, Entry{Key: key, Value: bytes.Repeat([]byte{byte(n)}, 3<<20)}) }
	put(0)
	// The scan's iterator is older than the replacement, and the old value is gone.
	write(t, b, Entry{Key: []byte("first")})
	var last Entry
	check(t, b.Scan(Range{}, Latest, func(e Entry) bool {
		if last = e; !bytes.Equal(e.Key, key) {
			put(1)
			collectAll(t, b)
			compact(t, b)
		} else if bytes.Count(e.Value, []byte{1}) != 3<<20 {
			t.Errorf("got%s", describe(e))
		}
		return true
	}))
	if len(last.Value) == 0 {
		t.Error("the key was skipped")
	}
}

func TestCloseWhileInUse(t *testing.T) {
	b, key := open(t, t.TempDir()), []byte("k")
	whole := func(e Entry) bool {
		if bytes.Count(e.Value, e.Value[:1]) != 3<<19 {
			t.Errorf("read a mixture:%s", describe(e))
		}
		return true
	}
	var users sync.WaitGroup
	useUntilClosed := func(use func() error) {
		users.Go(func() {
			err := use()
			for err == nil {
				err = use()
			}
			if !errors.Is(err, ErrClosed) {
				t.Error(err)
			}
		})
	}
	useUntilClosed(func() error { return b.Scan(Range{}, Latest, whole) })
	useUntilClosed(func() error {
		e, ok, err := b.Get(0, key, Latest)
		if ok {
			whole(e)
		}
		return err
	})
	useUntilClosed(b.Flush)
	useUntilClosed(func() error {
		_, err := b.Collect(t.Context(), true)
		return err
	})
	for n := range 20 {
		write(t, b, Entry{Key: key, Value: bytes.Repeat([]byte{byte(n)}, 3<<19)})
	}
	check(t, b.Close())
	users.Wait()
}

func TestRefusals(t *testing.T) { checkRefusals(t, open(t, t.TempDir())) }

// checkRefusals gives a new engine bad writes, then closes it and goes on calling it.
func checkRefusals(t *testing.T, e Engine) {
	good := Entry{Key: []byte("k")}
	for _, bad := range []Entry{{}, {Key: good.Key, Version: Latest}, {Key: good.Key, Meta: make([]byte, maxMetaBytes+1)}} {
		if _, err := e.Write([]Entry{good, bad}); err == nil {
			t.Errorf("%T accepted%s", e, describe(bad))
		}
	}
	expectEntries(t, "after refusals", scan(t, e, Range{}, Latest), nil)

	check(t, e.Close())
	e.Discard(1)
	_, errWrite := e.Write([]Entry{good})
	_, errFlushed := e.Flushed()
	_, _, errGet := e.Get(0, good.Key, Latest)
	_, errErase := e.Erase(Range{}, 1)
	_, errLoad := e.Load(good)
	for i, err := range []error{
		errWrite, errFlushed, errGet, errErase, errLoad, e.Mend(good), e.Flush(), e.Close(),
		e.Scan(Range{}, Latest, everything), e.History(Range{}, Latest, everything),
	} {
		if !errors.Is(err, ErrClosed) {
			t.Errorf("call %d on a closed %T returned %v", i, e, err)
		}
	}
}
