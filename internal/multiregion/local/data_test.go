package local_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

var (
	span    = regiontest.Span
	through = regiontest.Through
	allKeys = mvcc.Span{}
)

func TestFind(t *testing.T) {
	data, h := regiontest.NewData(t), regiontest.NewHistory("b=2 b=3 c=4 c=5")
	regiontest.Hold(t, data, h, span("b", "m"), multiregion.Watermark{Through: 5, Compacted: 4, SafePoint: 3})
	for _, c := range []struct {
		name string
		read local.Read
		want error
	}{
		{"at the watermark", local.Read{Span: span("b", "z"), At: 5, Need: 5}, nil},
		{"the tail has the rest", local.Read{Span: span("b", "c"), At: 9, Need: 5}, nil},
		{"the tail has dropped more than is here", local.Read{Span: span("b", "c"), At: 9, Need: 6}, multiregion.ErrUnavailable},
		{"what it has dropped is above the read", local.Read{Span: span("b", "c"), At: 5, Need: 6}, nil},
		{"at the safe point", local.Read{Span: span("b", "c"), At: 3}, nil},
		{"below the safe point", local.Read{Span: span("b", "c"), At: 2}, local.ErrDiscarded},
		{"the first key is elsewhere", local.Read{Span: span("a", "c"), At: 5}, multiregion.ErrUnavailable},
	} {
		if _, err := data.Find(c.read); !errors.Is(err, c.want) || !errors.Is(c.want, err) {
			t.Errorf("%s: got %v, want %v", c.name, err, c.want)
		}
	}
}

func TestReadsStopAtTheEndOfASubrange(t *testing.T) {
	data, h := regiontest.NewData(t), regiontest.NewHistory("a=2 b=3 x=4 -a c=6 b=7")
	left := regiontest.Hold(t, data, h, span("", "m"), through(7))
	regiontest.Hold(t, data, h, span("m", ""), through(7))
	for at := mvcc.FirstRevision; at <= h.Revision(); at++ {
		for _, asked := range []mvcc.Span{allKeys, span("b", "z")} {
			held := asked.Intersect(left.Span)
			want := h.At(held, at)
			var keys regiontest.Listing
			covered, err := data.Scan(left, local.Read{Span: asked, At: at}, mvcc.WithValues, keys.Visit)
			if err != nil || !covered.Equal(held) || keys.String() != want {
				t.Errorf("scanning %q at %d: got %q in %q, %v; want %q", asked, at, keys, covered, err, want)
			}
			count, err := data.Count(local.Read{Span: asked, At: at})
			if err != nil || !count.Span.Equal(held) || count.AsOf != at || count.Keys != int64(len(strings.Fields(want))) {
				t.Errorf("counting %q at %d: got %+v, %v; want the count of %q", asked, at, count, err, want)
			}
		}
	}
}

func TestAReadNoticesWhatHappensBeneathIt(t *testing.T) {
	for _, c := range []struct {
		name    string
		replace func(local.Subrange) *local.Subrange
		want    error
	}{
		{"a batch", func(s local.Subrange) *local.Subrange { s.Through, s.SafePoint = 9, 3; return &s }, nil},
		{"the safe point passes it", func(s local.Subrange) *local.Subrange { s.SafePoint = 4; return &s }, multiregion.ErrUnavailable},
		{"a snapshot", func(s local.Subrange) *local.Subrange { s.Generation++; return &s }, multiregion.ErrUnavailable},
		{"the replica is removed", func(local.Subrange) *local.Subrange { return nil }, multiregion.ErrUnavailable},
	} {
		data := regiontest.NewData(t)
		s := regiontest.Hold(t, data, regiontest.NewHistory("a=2 x=3 a=4"), allKeys, through(4))
		_, err := data.Scan(s, local.Read{At: 3}, mvcc.WithValues, func(mvcc.KeyValue) bool {
			// The region splits, and only its upper half changes.
			regiontest.Publish(data, span("", "m"), new(*s))
			regiontest.Publish(data, span("m", ""), c.replace(*s))
			return true
		})
		if !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, err, c.want)
		}
	}
}

func TestDamageMakesOneSubrangeCorruptAndTheRestSuspect(t *testing.T) {
	data, h := regiontest.NewData(t), regiontest.NewHistory("a=2 x=3")
	bad, other := regiontest.Hold(t, data, h, span("", "m"), through(3)), regiontest.Hold(t, data, h, span("m", ""), through(3))
	told := 0
	data.OnCorrupt(func(mvcc.Span, error) { told++ })
	for range 2 {
		if err := data.Validate(bad, span("a", "b"), 3, mvcc.ErrDamaged); !errors.Is(err, local.ErrUnhealthy) {
			t.Fatalf("a read that met damage gives %v", err)
		}
	}
	snapshot := new(*bad)
	snapshot.Generation++
	if told != 1 || data.Health(bad) != local.Corrupt || data.Health(other) != local.Suspect || data.Health(snapshot) != local.Suspect {
		t.Errorf("told %d times; healths %d, %d and %d", told, data.Health(bad), data.Health(other), data.Health(snapshot))
	}
	if data.StillHolds(local.Subranges{other, bad}) || !data.StillHolds(local.Subranges{other}) {
		t.Error("StillHolds must fail for the corrupt subrange only")
	}
	for accepts, want := range map[local.Health]error{local.Healthy: local.ErrUnhealthy, local.Suspect: nil} {
		if _, _, err := data.Get(local.Read{Span: span("x", ""), At: 3, Accepts: accepts}, mvcc.WithValues); !errors.Is(err, want) {
			t.Errorf("a read that accepts health %d gives %v", accepts, err)
		}
	}
}

// checkUsage compares the subranges' totals with a scan of the store.
func checkUsage(t *testing.T, data *local.Data, subranges ...*local.Subrange) {
	t.Helper()
	for _, s := range subranges {
		found, err := data.Store().Measure(s.StoredSpan, s.Compacted, s.Through)
		if err := cmp.Or(err, s.CheckUsage(found)); err != nil {
			t.Errorf("%q: %v", s.Span, err)
		}
	}
}

func TestWriteEvensOutTheSidesOfAMerge(t *testing.T) {
	h := regiontest.NewHistory("a=2 x=3 a=4 -x y=6 b=7")
	data := regiontest.NewData(t)
	left, right := regiontest.Hold(t, data, h, span("", "m"), through(4)), regiontest.Hold(t, data, h, span("m", ""), through(3))
	// The batch repeats writes that each side holds.
	merged, err := local.Write(data, local.Subranges{left, right}, h.Writes(allKeys, 1, 7), through(7))
	if err != nil || len(merged) != 1 || !merged[0].Span.Equal(allKeys) || merged[0].Through != 7 {
		t.Fatalf("got %+v, %v", merged, err)
	}
	if left.Through != 4 || right.Through != 3 {
		t.Error("Write has changed a subrange that readers share")
	}
	checkUsage(t, data, merged...)
	regiontest.Publish(data, allKeys, merged[0])
	if got := regiontest.List(t, data); got != "a=4 b=7 y=6" {
		t.Errorf("the keys are %q", got)
	}
}

func TestWriteKeepsGenerationsApart(t *testing.T) {
	data, h := regiontest.NewData(t), regiontest.NewHistory("a=2 x=3")
	left, right := regiontest.Hold(t, data, h, span("", "m"), through(1)), regiontest.Hold(t, data, h, span("m", ""), through(1))
	right.Generation++
	right.ResetCaches(data.Store())
	next, err := local.Write(data, local.Subranges{left, right}, h.Writes(allKeys, 1, 3), through(3))
	if err != nil || len(next) != 2 || next[0].Usage.Keys != 1 || next[1].Usage.Keys != 1 {
		t.Fatalf("got %+v, %v", next, err)
	}
	checkUsage(t, data, next...)
}

func TestCompactionShrinksUsage(t *testing.T) {
	for _, restarted := range []bool{false, true} {
		data := regiontest.NewData(t)
		s := regiontest.Hold(t, data, regiontest.NewHistory("a=2 a=3 b=4 -b a=6"), allKeys, through(6))
		if restarted {
			s.ResetCaches(data.Store())
		}
		next, err := local.Write(data, local.Subranges{s}, nil, multiregion.Watermark{Through: 6, Compacted: 5})
		// a=3 and a=6 are left.
		if err != nil || next.Usage().Bytes != 4 {
			t.Fatalf("restarted %v: got %+v, %v", restarted, next.Usage(), err)
		}
		checkUsage(t, data, next...)
	}
}

func TestCompactionThatMissesAKeyMarksDamageAndGoesOn(t *testing.T) {
	data := regiontest.NewData(t)
	s := regiontest.Hold(t, data, regiontest.NewHistory("a=2 a=3 a=4"), allKeys, through(4))
	s.ResetCaches(data.Store())
	s.Usage.Keys++
	next, err := local.Write(data, local.Subranges{s}, nil, multiregion.Watermark{Through: 4, Compacted: 3})
	if err != nil || next[0].Compacted != 3 || !data.AnyCorrupt(next) {
		t.Errorf("got %+v, %v", next, err)
	}
}

// A mark of corruption lasts only until a restart. After that, only the totals can show the loss again.
func TestTotalsGoOnShowingALostVersionAfterAScan(t *testing.T) {
	scans := map[string]func(*local.Data, local.Subranges) (local.Subranges, error){
		"compaction": func(data *local.Data, all local.Subranges) (local.Subranges, error) {
			return local.Write(data, all, nil, multiregion.Watermark{Through: 6, Compacted: 3})
		},
		"split": func(data *local.Data, all local.Subranges) (local.Subranges, error) {
			left, right, err := local.Divide(data, all, []byte("m"))
			return slices.Concat(left, right), err
		},
	}
	for name, scan := range scans {
		data := regiontest.NewData(t)
		s := regiontest.Hold(t, data, regiontest.NewHistory("a=2 a=3 a=4 x=5 x=6"), allKeys, through(6))
		s.ResetCaches(data.Store())
		s.Usage.Add(mvcc.Usage{Bytes: 2, Dead: 2, Garbage: 5})
		next, err := scan(data, local.Subranges{s})
		if err != nil || !data.AnyCorrupt(next) {
			t.Fatalf("the %s did not notice: %v", name, err)
		}
		for _, s := range next {
			found, err := data.Store().Measure(s.StoredSpan, s.Compacted, s.Through)
			if err != nil || s.CheckUsage(found) == nil {
				t.Errorf("after the %s, %q passes for whole: %v", name, s.Span, err)
			}
		}
	}
}

func TestDivide(t *testing.T) {
	data, h := regiontest.NewData(t), regiontest.NewHistory("a=2 c=3 c=4 f=5 -a x=7")
	all := local.Subranges{regiontest.Hold(t, data, h, span("", "m"), through(7)), regiontest.Hold(t, data, h, span("m", ""), through(7))}
	spansOf := func(list local.Subranges) (text string) {
		for _, s := range list {
			text += fmt.Sprintf("[%s,%s)", s.Span.Start, s.Span.End)
		}
		return text
	}
	for key, want := range map[string]string{"d": "[,d) [d,m)[m,)", "m": "[,m) [m,)", "y": "[,m)[m,y) [y,)"} {
		left, right, err := local.Divide(data, all, []byte(key))
		if got := spansOf(left) + " " + spansOf(right); err != nil || got != want {
			t.Errorf("dividing at %s: got %s, %v; want %s", key, got, err, want)
		}
		checkUsage(t, data, slices.Concat(left, right, all)...)
	}
}

func TestMiddle(t *testing.T) {
	for script, want := range map[string]string{
		"":                        "",
		"a=1 a=2 a=3":             "",
		"a=1 b=1 x=1 y=1":         "x",
		"a=1 a=2 a=3 b=1 x=1 y=1": "b",
		"a=1 b=1 x=1111111111111": "x",
		"a=1111111111111 b=1 x=1": "b",
	} {
		data, h := regiontest.NewData(t), regiontest.NewHistory(script)
		all := local.Subranges{
			regiontest.Hold(t, data, h, span("", "m"), through(h.Revision())), regiontest.Hold(t, data, h, span("m", ""), through(h.Revision())),
		}
		if got, err := all.Middle(data.Store()); err != nil || string(got) != want {
			t.Errorf("%q: got %q, %v; want %q", script, got, err, want)
		}
	}
}

func TestADamagedValueFailsOnlyTheReadsThatNeedIt(t *testing.T) {
	data, rot := regiontest.NewDamageableData(t)
	s := regiontest.Hold(t, data, regiontest.NewHistory("a=2 b=3 c=4 b=5"), allKeys, through(5))
	regiontest.DamageValue(rot, "b", 5)
	for _, c := range []struct {
		from         string
		at           mvcc.Revision
		detail       mvcc.Detail
		visited, end string
		err          error
	}{
		{from: "a", at: 5, detail: mvcc.WithValues, visited: "a=2", end: "b"},
		{from: "b", at: 5, detail: mvcc.WithValues, err: local.ErrDamagedValue},
		{from: "b", at: 5, detail: mvcc.WithoutValues, visited: "b= c="},
		{from: "b", at: 4, detail: mvcc.WithValues, visited: "b=3 c=4"},
		{from: "c", at: 5, detail: mvcc.WithValues, visited: "c=4"},
	} {
		rd := local.Read{Span: span(c.from, ""), At: c.at}
		var keys regiontest.Listing
		covered, err := data.Scan(s, rd, c.detail, keys.Visit)
		expect.Error(t, err, c.err)
		expect.Equal(t, "visited", keys.String(), c.visited)
		expect.Equal(t, "the end of what the scan covers", string(covered.End), c.end)
		_, _, err = data.Get(rd, c.detail)
		expect.Error(t, err, c.err)
	}
	expect.Equal(t, "the subrange's health", data.Health(s), local.Healthy)
	expect.Equal(t, "values that wait to be mended", len(data.Store().DamagedValues()), 1)
}
