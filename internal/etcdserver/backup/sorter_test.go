package backup

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSorterIsAStableSort(t *testing.T) {
	dir := t.TempDir()
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		s, err := NewSorter(&Scratch{Dir: dir}, 1+random.Int64N(20_000))
		must(t, err)
		added := make([]mvcc.KeyValue, random.IntN(200))
		for i := range added {
			size := []int{1, 100, runBufferBytes + 1}[random.IntN(41)/20]
			added[i] = mvcc.KeyValue{Key: fmt.Append(nil, i), Value: mvcc.PlainValue(bytes.Repeat([]byte{byte(i)}, size)), Modified: 2 + mvcc.Revision(random.IntN(30)), Version: 1}
			must(t, s.Add(added[i]))
		}
		if files, _ := os.ReadDir(dir); len(files) > 0 {
			t.Fatalf("a crash would leave %v", files)
		}

		slices.SortStableFunc(added, func(a, b mvcc.KeyValue) int { return cmp.Compare(a.Modified, b.Modified) })
		must(t, s.Drain(func(kv *mvcc.KeyValue) error {
			if len(added) == 0 || !bytes.Equal(kv.Key, added[0].Key) || !bytes.Equal(expect.Must(kv.Value.Bytes()), expect.Must(added[0].Value.Bytes())) || kv.Modified != added[0].Modified {
				t.Fatalf("seed %d: got key %s at %d, with %d to come", seed, kv.Key, kv.Modified, len(added))
			}
			added = added[1:]
			return nil
		}))
		must(t, s.Close())
		if len(added) > 0 {
			t.Fatalf("seed %d: %d versions were lost", seed, len(added))
		}
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMergingHoldsOneValueHoweverManyTheRuns(t *testing.T) {
	const runs, valueBytes = 16, 1 << 20
	s, err := NewSorter(&Scratch{Dir: t.TempDir()}, 1)
	must(t, err)
	for i := range mvcc.Revision(runs) {
		must(t, s.Add(mvcc.KeyValue{Key: []byte("k"), Value: mvcc.PlainValue(make([]byte, valueBytes)), Modified: 2 + i, Version: 1}))
	}
	before := liveHeap()
	must(t, s.Drain(func(*mvcc.KeyValue) error {
		if grown := liveHeap() - before; grown > 3*valueBytes {
			return fmt.Errorf("the heap has grown by %d bytes", grown)
		}
		return nil
	}))
	must(t, s.Close())
}
