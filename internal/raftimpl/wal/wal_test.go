package wal

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

func realDir(t testing.TB) disk.Dir {
	dir, err := disk.OpenDir(t.TempDir())
	check(t, err)
	return dir
}

// appendAndCut appends an entry and drops all before it, as a busy group does.
func appendAndCut(group raftimpl.GroupID, index raftimpl.Index, data []byte) Update {
	u := appendOne(group, index, data)
	u.Cut = raftimpl.Position{Index: index - 1, Term: min(1, raftimpl.Term(index-1))}
	return u
}

func (files image) bytes() (n int) {
	for _, data := range files {
		n += len(data)
	}
	return n
}

func TestOnARealDirectory(t *testing.T) {
	dir, r, want := realDir(t), rand.New(rand.NewPCG(1, 0)), model{}
	foreign, err := dir.Create("checkpoint.wal")
	check(t, errors.Join(err, foreign.Close()))
	for range 3 {
		w := open(t, dir, 8192, want)
		for range 50 {
			w.put(w.want.randomUpdates(r)...)
			w.put(w.want.copies(w.LogsToRewrite())...)
		}
		check(t, w.Close())
		if err := w.Write([]Update{{Op: Drop}}); !errors.Is(err, errClosed) {
			t.Errorf("a write after Close: %v", err)
		}
		want = w.want
	}
	if _, ok := capture(t, dir)["checkpoint.wal"]; !ok {
		t.Error("another owner's file is gone")
	}
}

func TestWritesLargerThanAChunk(t *testing.T) {
	data := bytes.Repeat([]byte("1234567"), 2*chunkBytes/7+1)
	for calls := 0; ; calls++ {
		dir := simdisk.New()
		w := open(t, dir, 0, model{})
		w.put(appendOne(1, 1, nil))
		updates := []Update{appendOne(1, 2, data[:chunkBytes-60]), appendOne(2, 1, data[:100]), appendOne(1, 3, data)}
		dir.FailAfter(calls)
		err := w.Write(updates)
		dir.Crash(rand.New(rand.NewPCG(uint64(calls), 0)))
		_, logs, openErr := Open(dir, Options{})
		check(t, openErr)
		if !w.want.after(updates...).is(logs) && (err == nil || !w.want.is(logs)) {
			t.Fatalf("a crash after %d calls left the wrong logs", calls)
		}
		if held := cap(w.frame.buffer); held > 2*chunkBytes {
			t.Fatalf("the WAL holds %d bytes", held)
		}
		if err == nil {
			return
		}
	}
}

func TestSmallWritesAreCheap(t *testing.T) {
	memory := simdisk.New()
	dir := &process{Dir: memory}
	dir.changesLeft = -1
	w := open(t, dir, 0, model{})
	w.put(appendOne(1, 1, nil))
	if size := capture(t, memory).bytes(); size > 16<<10 {
		t.Errorf("a new WAL takes %d bytes", size)
	}
	sizes := map[int64]bool{}
	for i := range raftimpl.Index(500) {
		dir.changesLeft = 2 // a write and a sync
		w.put(appendAndCut(1, i+2, make([]byte, 2000)))
		size, err := w.segments.file.Size()
		check(t, err)
		sizes[size] = true
	}
	if len(sizes) > 10 {
		t.Errorf("the file grew %d times", len(sizes))
	}
}

func TestGapsPanic(t *testing.T) {
	for name, u := range map[string]Update{
		"behind the log": appendOne(1, 3, nil),
		"in a new log":   appendOne(2, 2, nil),
		"in a Replace":   {ID: LogID{Group: 1}, Op: Replace, Log: appendOne(1, 2, nil).Log},
		"inside":         {Log: Log{Entries: []raftimpl.Entry{entry(1, nil), entry(3, nil)}}},
	} {
		t.Run(name, func(t *testing.T) {
			w := open(t, simdisk.New(), 0, model{})
			w.put(appendOne(1, 1, nil))
			defer func() {
				if recover() == nil {
					t.Error("no panic")
				}
			}()
			_ = w.Write([]Update{u})
		})
	}
}

func TestIdleLogsAreCopiedForward(t *testing.T) {
	const logs, segmentBytes, entryBytes, writes = 5000, 1 << 20, 64 << 10, 1000
	dir := simdisk.New()
	w := open(t, dir, segmentBytes, model{})
	var idle []Update
	for group := range raftimpl.GroupID(logs) {
		idle = append(idle, appendOne(group+2, 1, []byte("idle")))
	}
	w.put(idle...)
	copied, busy := 0, Update{}
	for i := range raftimpl.Index(writes) {
		ids := w.LogsToRewrite()
		if !slices.IsSortedFunc(ids, LogID.Compare) || len(ids) == logs || slices.Contains(ids, LogID{Group: 1}) {
			t.Fatalf("%d logs to rewrite: unsorted, unbounded or busy", len(ids))
		}
		copied += len(ids)
		busy = appendAndCut(1, i+1, make([]byte, entryBytes))
		check(t, w.Write(append(w.want.copies(ids), busy)))
	}
	if size := capture(t, dir).bytes(); size > writes*entryBytes/3 || copied > 6*logs {
		t.Errorf("%d bytes on disk after %d copies", size, copied)
	}
	if allocs := testing.AllocsPerRun(1, func() { w.LogsToRewrite() }); allocs > 0 {
		t.Errorf("asking with no logs to rewrite took %v allocations", allocs)
	}
	check(t, w.Close())
	open(t, dir, 0, w.want.after(busy))
}

func TestCopyingEnds(t *testing.T) {
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 0))
		segmentBytes := int64(1) << r.IntN(15)
		w := open(t, simdisk.New(), segmentBytes, model{})
		for range 200 {
			w.put(w.want.randomUpdates(r)...)
		}
		for copies := 0; len(w.LogsToRewrite()) > 0; copies++ {
			if copies == len(w.want) {
				t.Fatalf("seed %d: a log is copied twice", seed)
			}
			w.put(w.want.copies(w.LogsToRewrite()[:1])...)
		}
		for id := range w.want {
			w.put(Update{ID: id, Op: Drop})
		}
		if s := w.segments; len(s.list) != 1 || s.endedBytes != 0 || w.accounts.liveBytes != 0 || len(capture(t, s.dir)) > 2+maxSpares {
			t.Fatalf("seed %d: with no logs, segments %v and %d live bytes remain", seed, s.list, w.accounts.liveBytes)
		}
	}
}

func TestLargeLogIsCopiedLateAndAlone(t *testing.T) {
	const mib = 1 << 20
	w := open(t, simdisk.New(), mib, model{})
	w.put(appendOne(2, 1, nil), appendOne(3, 1, make([]byte, copyBytes+1)))
	var order []raftimpl.GroupID
	for i := raftimpl.Index(1); len(order) < 2 && i < 100; i++ {
		w.put(appendAndCut(1, i, make([]byte, mib)))
		ids := w.LogsToRewrite()
		if len(ids) > 0 && ids[0].Group == 3 && i*mib < 3*copyBytes {
			t.Errorf("the large log was copied after only %d MiB", i)
		}
		for _, id := range ids {
			order = append(order, id.Group)
		}
		w.put(w.want.copies(ids)...)
	}
	if !slices.Equal(order, []raftimpl.GroupID{2, 3}) {
		t.Errorf("copied groups %v", order)
	}
}

func BenchmarkWrite(b *testing.B) {
	for _, size := range []int{256, 4 << 10, 32 << 10, 128 << 10} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			w, data := open(b, realDir(b), 0, model{}), bytes.Repeat([]byte{1}, size)
			b.SetBytes(int64(size))
			for i := raftimpl.Index(1); b.Loop(); i++ {
				check(b, w.Write([]Update{appendAndCut(1, i, data)}))
			}
			check(b, w.Close())
		})
	}
}

// BenchmarkFraming is the processor's part of a write: the file takes no time.
func BenchmarkFraming(b *testing.B) {
	for _, size := range []int{256, 4 << 10, 128 << 10, 1 << 20} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			w, data := open(b, simdisk.New(), 1<<62, model{}), bytes.Repeat([]byte{1}, size)
			w.segments.file = nullFile{}
			b.SetBytes(int64(size))
			for i := raftimpl.Index(1); b.Loop(); i++ {
				check(b, w.Write([]Update{appendAndCut(1, i, data)}))
			}
		})
	}
}

type nullFile struct{ disk.File }

func (nullFile) WriteAt(data []byte, _ int64) (int, error) { return len(data), nil }
func (nullFile) Sync() error                               { return nil }
