package backup

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/mvcc"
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
		s, err := NewSorter(dir, 1+random.Int64N(20_000))
		must(t, err)
		added := make([]mvcc.KeyValue, random.IntN(200))
		for i := range added {
			size := []int{1, 100, runBufferBytes + 1}[random.IntN(41)/20]
			added[i] = mvcc.KeyValue{Key: fmt.Append(nil, i), Value: bytes.Repeat([]byte{byte(i)}, size), Modified: 2 + mvcc.Revision(random.IntN(30)), Version: 1}
			must(t, s.Add(added[i]))
		}
		if files, _ := os.ReadDir(dir); len(files) > 0 {
			t.Fatalf("a crash would leave %v", files)
		}

		slices.SortStableFunc(added, func(a, b mvcc.KeyValue) int { return cmp.Compare(a.Modified, b.Modified) })
		must(t, s.Drain(func(kv *mvcc.KeyValue) error {
			if len(added) == 0 || !bytes.Equal(kv.Key, added[0].Key) || !bytes.Equal(kv.Value, added[0].Value) || kv.Modified != added[0].Modified {
				t.Fatalf("seed %d: got key %s at %d, with %d to come", seed, kv.Key, kv.Modified, len(added))
			}
			added = added[1:]
			return nil
		}))
		if must(t, s.Close()); len(added) > 0 {
			t.Fatalf("seed %d: %d versions were lost", seed, len(added))
		}
	}
}
