package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
)

func bulkEntry(i int, v Version) Entry {
	return Entry{Space: 1, Key: fmt.Appendf(nil, "%06d", i), Version: v, Value: noise(i, 64<<10)}
}

// The store is large enough to have a level between the first and the last.
func TestReclaimBesideReadsAndWrites(t *testing.T) {
	const keys = 1200
	b := keepInline(open(t, t.TempDir()))
	for i := range keys {
		write(t, b, bulkEntry(i, 1))
	}
	compact(t, b)
	for i := range keys {
		if i%10 != 0 {
			write(t, b, Entry{Space: 1, Key: bulkEntry(i, 1).Key, Version: 2, Deleted: true})
		}
	}
	b.Discard(2)

	ctx, stop := context.WithCancel(t.Context())
	var using sync.WaitGroup
	using.Go(func() {
		for r := rand.New(rand.NewPCG(1, 1)); ctx.Err() == nil; {
			want := bulkEntry(r.IntN(keys/10)*10, 1)
			got, _, err := b.Get(1, want.Key, Latest)
			if err == nil {
				_, err = b.Write([]Entry{{Space: 2, Key: want.Key, Value: want.Key}})
			}
			if err = errors.Join(err, b.Flush()); err != nil || !sameEntry(got, want) {
				t.Errorf("got %s, error %v", describe(got), err)
				return
			}
		}
	})
	compact(t, b)
	stop()
	using.Wait()
	f, err := b.Footprint()
	check(t, err)
	if kept := int64(keys / 10 * 64 << 10); f.Tables < kept || f.Tables > kept+2<<20 {
		t.Errorf("the tables hold %d bytes, of which %d are needed", f.Tables, kept)
	}
}

// This fails if a new Badger announces its merges in other words.
func TestReclaimEndsWithItsContext(t *testing.T) {
	b := open(t, t.TempDir())
	write(t, b, bulkEntry(0, 1))
	compact(t, b)
	write(t, b, bulkEntry(1, 1))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := b.Reclaim(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	compact(t, b)
	expectEntries(t, "Scan", scan(t, b, Range{Space: 1}, Latest), []Entry{bulkEntry(0, 1), bulkEntry(1, 1)})
}

func TestATouchHidesNotEvenTheFirstWrite(t *testing.T) {
	b := open(t, t.TempDir())
	first := Entry{Key: []byte("k"), Value: []byte("v")}
	write(t, b, first)
	compact(t, b)
	expectEntries(t, "History", history(t, b, Range{}, Latest), []Entry{first})
}
