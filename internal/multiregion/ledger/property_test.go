package ledger

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
	"github.com/hmetcd/hmetcd/internal/wire/wiretest"
)

// keyspace is the truth about some regions, which split, merge and move at random.
type keyspace struct {
	rand    *rand.Rand
	regions []*multiregion.Descriptor
	lastID  multiregion.RegionID
}

func (k *keyspace) key() []byte { return []byte{'a' + byte(k.rand.IntN(26))} }

// change changes a region, and returns the new descriptors.
func (k *keyspace) change() []*multiregion.Descriptor {
	i := k.rand.IntN(len(k.regions))
	next, key := new(*k.regions[i]), k.key()
	k.regions[i] = next
	switch {
	case next.Span.Contains(key) && !bytes.Equal(key, next.Span.Start):
		next.Epoch.Version++
		child := new(*next)
		k.lastID++
		child.ID, child.Span.Start, next.Span.End = k.lastID, key, key
		k.regions = slices.Insert(k.regions, i+1, child)
		return []*multiregion.Descriptor{next, child}
	case i > 0 && k.rand.IntN(3) == 0:
		source := k.regions[i-1]
		next.Span.Start = source.Span.Start
		next.Epoch.Version = max(next.Epoch.Version, source.Epoch.Version) + 1
		k.regions = slices.Delete(k.regions, i-1, i)
	default:
		next.Epoch.ConfVer++
	}
	return []*multiregion.Descriptor{next}
}

// otherUpdate returns an update of anything but the directory.
func (k *keyspace) otherUpdate(rev mvcc.Revision) Update {
	d, n := k.regions[k.rand.IntN(len(k.regions))], 1+k.rand.Uint64N(5)
	switch k.rand.IntN(8) {
	case 0:
		return Merge{multiregion.MergeID(n), d, k.regions[0], MergeStage(k.rand.IntN(4)), raftimpl.Position{Index: 3, Term: 2}}
	case 1:
		return Store{Address: multiregion.Address{ID: raftimpl.NodeID(rev), Name: "s", PeerURLs: []string{"http://127.0.0.1:1"}}}
	case 2:
		return AdvanceStore{raftimpl.NodeID(k.rand.Int64N(int64(rev))), StoreStage(k.rand.IntN(4))}
	case 3:
		return ReserveIDs{k.lastID, multiregion.MergeID(n)}
	default:
		to := max(mvcc.FirstRevision, rev-mvcc.Revision(n))
		return RaiseWatermark{d.Span, Receipt{multiregion.Watermark{Through: to, Compacted: to / 2, SafePoint: to / 4}, d.ID, d.Since}}
	}
}

// describe lists all that is replicated in a ledger, by way of its accessors and not of its encoding.
func describe(l *Ledger) string {
	var b strings.Builder
	fmt.Fprintln(&b, l.LastIDs(), l.Stores())
	for _, m := range l.Merges() {
		fmt.Fprintln(&b, m.ID, *m.Source, *m.Target, m.Stage, m.Prepared)
	}
	for s, d := range l.Directory(mvcc.Span{}) {
		fmt.Fprintln(&b, s, *d)
	}
	for s, receipt := range l.Watermarks(mvcc.Span{}) {
		fmt.Fprintln(&b, s, receipt)
		for w := range l.Tail.Writes(s) {
			if w.Modified > receipt.Through {
				fmt.Fprintln(&b, *w)
			}
		}
	}
	return b.String()
}

func encodeParts(l *Ledger) (parts []*wire.Writer) {
	l.Encode(func() *wire.Writer {
		parts = append(parts, &wire.Writer{})
		return parts[len(parts)-1]
	})
	return parts
}

func checkRoundTrip(t *testing.T, l *Ledger) {
	t.Helper()
	decoded := New(nil)
	for _, part := range encodeParts(l) {
		r := wire.NewReader(*part)
		decoded.DecodePart(r)
		if err := r.Finish(); err != nil {
			t.Fatal(err)
		}
	}
	if got, want := describe(decoded), describe(l); got != want {
		t.Fatalf("decoded:\n%s\nencoded:\n%s", got, want)
	}
	for s, receipt := range decoded.Watermarks(mvcc.Span{}) {
		if _, dropped := decoded.Dropped().At(s.Start); dropped != receipt.Through {
			t.Fatalf("the decoded tail lacks the changes through %d, but says %d", receipt.Through, dropped)
		}
	}
}

func checkTiling(t *testing.T, l *Ledger) {
	t.Helper()
	var end []byte
	first := true
	for s, d := range l.Directory(mvcc.Span{}) {
		if !bytes.Equal(s.Start, end) || (!first && len(end) == 0) || s.Empty() || !s.Intersect(d.Span).Equal(s) {
			t.Fatalf("the part %q, of the region %q, follows %q in %s", s, d.Span, end, directoryOf(l))
		}
		end, first = s.End, false
	}
	if len(end) > 0 {
		t.Fatalf("the directory ends at %q", end)
	}
}

// The ledger hears of the regions' changes late, twice and out of order.
func TestRandomUpdates(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			founders := []raftimpl.NodeID{1, 2, 3}
			l, history := New(founders), &regiontest.History{}
			k := &keyspace{rand.New(rand.NewPCG(seed, 0)), []*multiregion.Descriptor{multiregion.FirstDescriptor(founders)}, 1}
			apply := func(u Update) {
				var w wire.Writer
				u.Encode(&w)
				r := wire.NewReader(w)
				decoded := DecodeUpdate(r)
				if err := r.Finish(); err != nil || fmt.Sprintf("%T", decoded) != fmt.Sprintf("%T", u) {
					t.Fatalf("%+v is decoded as %+v, %v", u, decoded, err)
				}
				direct := l.Clone()
				direct.Apply(u)
				l.Apply(decoded)
				if describe(l) != describe(direct) {
					t.Fatalf("%+v has another effect once it is decoded", u)
				}
				checkTiling(t, l)
			}

			var news []*multiregion.Descriptor
			for range 40 {
				clone := l.Clone()
				before := describe(clone)
				news = append(news, k.change()...)
				l.Tail.Add(history.Put(string(k.key()), "v"))
				apply(UpdateDirectory{news[k.rand.IntN(len(news))]})
				apply(k.otherUpdate(history.Revision()))
				if describe(clone) != before {
					t.Fatal("an update has changed a clone")
				}
				checkRoundTrip(t, l)
			}

			k.rand.Shuffle(len(news), func(i, j int) { news[i], news[j] = news[j], news[i] })
			apply(UpdateDirectory(news))
			for _, want := range k.regions {
				if s, got := l.RegionAt(want.Span.Start); !s.Equal(want.Span) || got.ID != want.ID || got.Epoch != want.Epoch {
					t.Fatalf("with all the news, the directory %s lacks %+v", directoryOf(l), want)
				}
			}
		})
	}
}

func FuzzPart(f *testing.F) {
	l := New([]raftimpl.NodeID{1})
	regiontest.NewHistory("a=1").AddTo(l.Tail, 1)
	l.Apply(Merge{ID: 1, Source: region(1, "", "g", 2, 1), Target: region(2, "g", "", 2, 1)})
	l.Apply(Store{Address: multiregion.Address{ID: 7, Name: "s"}})
	var seeds [][]byte
	for _, part := range encodeParts(l) {
		seeds = append(seeds, *part)
	}
	wiretest.Fuzz(f, func(data []byte) error {
		r := wire.NewReader(data)
		New(nil).DecodePart(r)
		return r.Finish()
	}, seeds...)
}
