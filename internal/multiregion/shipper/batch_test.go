package shipper

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

var (
	region  = regiontest.Region
	through = regiontest.Through
)

// describeBatch returns a batch in the form "1..4: a@2 a@4", with a revision for each part that it starts from.
func describeBatch(b *multiregion.Batch) string {
	var from []string
	for _, part := range b.From {
		from = append(from, fmt.Sprint(part.Through))
	}
	text := fmt.Sprintf("%s..%d:", strings.Join(from, ","), b.To.Through)
	for _, w := range b.Writes {
		text += fmt.Sprintf(" %s@%d", w.Key, w.Modified)
	}
	return text
}

func raise(l *ledger.Ledger, start, end string, to multiregion.Watermark) {
	l.Apply(ledger.RaiseWatermark{Span: regiontest.Span(start, end), Receipt: ledger.Receipt{Watermark: to}})
}

func threeRegions() *ledger.Ledger {
	return ledger.NewSeeded([]*multiregion.Descriptor{region(1, "", "g", 2, 1), region(2, "g", "p", 2, 1), region(3, "p", "", 2, 1)}, through(1))
}

// addLarge adds a write of a quarter of a batch to the tail.
func addLarge(l *ledger.Ledger, key string, rev mvcc.Revision) {
	l.Tail.Add(&mvcc.Write{KeyValue: mvcc.KeyValue{Key: []byte(key), Value: mvcc.PlainValue(make([]byte, batchBytes/4)), Created: rev, Modified: rev, Version: 1}})
}

func TestBatchHasWhatItsRegionLacksWithEachKeysOldestFirst(t *testing.T) {
	l := threeRegions()
	regiontest.NewHistory("b=2 a=3 h=4 -b x=6 a=7 b=8 h=9").AddTo(l.Tail, 1)
	raise(l, "g", "p", through(4))
	for _, c := range []struct {
		region *multiregion.Descriptor
		want   string
	}{
		{region(1, "", "g", 2), "1..9: a@3 a@7 b@2 b@5 b@8"},
		{region(2, "g", "p", 2), "4..9: h@9"},
		{region(3, "g", "", 4), "4,1..9: h@9 x@6"},
	} {
		if b, _ := nextBatch(l, c.region, through(9)); describeBatch(b) != c.want || b.Epoch != c.region.Epoch {
			t.Errorf("%q: got %s at epoch %v, want %s", c.region.Span, describeBatch(b), b.Epoch, c.want)
		}
	}
}

func TestAFullBatchEndsWithAWholeRevision(t *testing.T) {
	l := ledger.New(nil)
	for key, rev := range map[string]mvcc.Revision{"f": 2, "e": 3, "d": 4, "c": 5, "b": 5, "a": 6} {
		addLarge(l, key, rev)
	}
	b, waiting := nextBatch(l, region(1, "", "", 1), multiregion.Watermark{Through: 6, Compacted: 6, SafePoint: 3})
	if got := describeBatch(b); got != "1..5: b@5 c@5 d@4 e@3 f@2" || waiting != l.Tail.Memory() {
		t.Errorf("got %s, with %d bytes waiting", got, waiting)
	}
	if want := (multiregion.Watermark{Through: 5, Compacted: 5, SafePoint: 3}); b.To != want {
		t.Errorf("the batch goes to %+v, want %+v", b.To, want)
	}
}

func TestBacklogsLeaveOutWhatIsShipped(t *testing.T) {
	l, h := threeRegions(), &regiontest.History{}
	var memory []int64
	for _, key := range []string{"a", "h", "x", "b", "c"} {
		w := h.Put(key, key)
		l.Tail.Add(w)
		memory = append(memory, w.Memory())
	}
	raise(l, "", "p", through(3))
	want := []backlog{{l.Find(1), memory[3] + memory[4]}, {l.Find(3), memory[2]}}
	if got := findBacklogs(l); !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
