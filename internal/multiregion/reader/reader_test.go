package reader

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/sim/simrot"
	"github.com/hmetcd/hmetcd/internal/wire/wiretest"
)

var (
	span    = regiontest.Span
	through = regiontest.Through
	allKeys = mvcc.Span{}
)

// cluster is the nodes 1, 2 and 3, which hold nothing at first. Node 1 reads.
type cluster struct {
	*regiontest.World
	data   map[raftimpl.NodeID]*local.Data
	rot    map[raftimpl.NodeID]*simrot.Values
	source *Source
	// asked lists the nodes that node 1 has called.
	asked []raftimpl.NodeID
	down  raftimpl.NodeID
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{World: regiontest.NewWorld(), data: map[raftimpl.NodeID]*local.Data{}, rot: map[raftimpl.NodeID]*simrot.Values{}}
	for _, id := range []raftimpl.NodeID{3, 2, 1} {
		c.data[id], c.rot[id] = regiontest.NewDamageableData(t)
		c.source = NewSource(id, c.data[id], c.Net.Join(id, c.NewLoop()), time.Minute)
	}
	c.Net.Blocked = func(from, to raftimpl.NodeID, _ channel.ID, _ []byte) bool {
		if from == 1 {
			c.asked = append(c.asked, to)
		}
		return to == c.down
	}
	return c
}

// oneRegion returns a ledger whose tail has dropped the changes through a revision.
func oneRegion(dropped mvcc.Revision, voters ...raftimpl.NodeID) *ledger.Ledger {
	return ledger.NewSeeded([]*multiregion.Descriptor{regiontest.Region(1, "", "", 1, voters...)}, through(dropped))
}

func TestReadsJoinLocalReplicasRemoteOnesAndTheTail(t *testing.T) {
	c, h := newCluster(t), regiontest.NewHistory("a=2 h=3 x=4 b=5 -h i=7 a=8 -x y=10 h=11")
	l := ledger.NewSeeded([]*multiregion.Descriptor{
		regiontest.Region(1, "", "g", 1, 1), regiontest.Region(2, "g", "p", 1, 2), regiontest.Region(3, "p", "", 1, 1, 3),
	}, through(6))
	h.AddTo(l.Tail, 6)
	regiontest.Hold(t, c.data[1], h, span("", "g"), through(6))
	regiontest.Hold(t, c.data[2], h, span("g", "p"), through(11))
	// Node 1 lags in the last region, and node 3 has split it already.
	regiontest.Hold(t, c.data[1], h, span("p", ""), through(3))
	regiontest.Hold(t, c.data[3], h, span("p", "y"), through(9))
	regiontest.Hold(t, c.data[3], h, span("y", ""), through(6))

	r := c.source.Reader(t.Context(), l, h.Revision())
	for at := mvcc.FirstRevision; at <= h.Revision(); at++ {
		for _, s := range []mvcc.Span{allKeys, span("b", "y"), span("h", "i")} {
			want := h.At(s, at)
			var keys regiontest.Listing
			if err := r.Scan(s, at, mvcc.WithValues, keys.Visit); err != nil || keys.String() != want {
				t.Errorf("scanning %q at %d: got %q, %v; want %q", s, at, keys, err, want)
			}
			counts, err := r.Count(s, at)
			total := 0
			for _, count := range counts {
				total += int(count.Keys)
			}
			if err != nil || total != len(strings.Fields(want)) {
				t.Errorf("counting %q at %d: got %d, %v; want the count of %q", s, at, total, err, want)
			}
		}
		for _, key := range []string{"a", "h", "x", "z"} {
			var got regiontest.Listing
			kv, found, err := r.Get([]byte(key), at, mvcc.WithValues)
			if found {
				got.Visit(kv)
			}
			if want := h.At(mvcc.SpanOf([]byte(key), nil), at); err != nil || got.String() != want {
				t.Errorf("getting %s at %d: got %q, %v; want %q", key, at, got, err, want)
			}
		}
	}
}

func TestRemoteScansArePaged(t *testing.T) {
	for _, tc := range []struct {
		name                            string
		keys, valueBytes, wanted, calls int
	}{
		{"the first page is enough", 400, 1, firstPageKeys, 1},
		{"pages grow", 400, 1, 400, 3},
		{"large values end a page", 4, pageBytes / 2, 4, 2},
	} {
		c, h := newCluster(t), &regiontest.History{}
		for i := range tc.keys {
			h.Put(fmt.Sprintf("%03d", i), strings.Repeat("v", tc.valueBytes))
		}
		regiontest.Hold(t, c.data[2], h, allKeys, through(h.Revision()))
		seen := 0
		err := c.source.Reader(t.Context(), oneRegion(h.Revision(), 2), h.Revision()).Scan(allKeys, h.Revision(), mvcc.WithValues, func(kv mvcc.KeyValue) bool {
			if want := fmt.Sprintf("%03d", seen); string(kv.Key) != want {
				t.Fatalf("%s: got the key %s, want %s", tc.name, kv.Key, want)
			}
			seen++
			return seen < tc.wanted
		})
		if err != nil || seen != tc.wanted || len(c.asked) != tc.calls {
			t.Errorf("%s: %d keys in %d calls, %v", tc.name, seen, len(c.asked), err)
		}
	}
}

func TestWhichReplicaServes(t *testing.T) {
	suspect := func(c *cluster, id raftimpl.NodeID) { c.data[id].Store().NoteDamage(mvcc.ErrDamaged) }
	corrupt := func(c *cluster, id raftimpl.NodeID) {
		c.data[id].MarkCorrupt(mvcc.StoredSpan{Generation: mvcc.FirstGeneration}, mvcc.ErrDamaged)
	}
	change := func(c *cluster, id raftimpl.NodeID, to multiregion.Watermark) {
		_, s := c.data[id].Published().At(nil)
		s.Watermark = to
	}
	discarded := multiregion.Watermark{Through: 3, Compacted: 3, SafePoint: 3}
	for _, tc := range []struct {
		name   string
		change func(*cluster)
		want   string
		err    error
	}{
		{"the local one", func(*cluster) {}, "1", nil},
		{"the local one lags", func(c *cluster) { change(c, 1, through(1)) }, "2", nil},
		{"the next one is down too", func(c *cluster) { change(c, 1, through(1)); c.down = 2 }, "3", nil},
		{"none can serve", func(c *cluster) { change(c, 1, through(1)); change(c, 2, through(1)); c.down = 3 }, "", multiregion.ErrUnavailable},
		{"the local one has discarded the revision", func(c *cluster) { change(c, 1, discarded) }, "", mvcc.ErrCompacted},
		{"a remote one has discarded it", func(c *cluster) { change(c, 1, through(1)); change(c, 2, discarded) }, "", mvcc.ErrCompacted},
		{"a healthy one before a suspect one", func(c *cluster) { suspect(c, 1); suspect(c, 2) }, "3", nil},
		{"the healthy one may be the one that is down", func(c *cluster) { suspect(c, 1); suspect(c, 2); c.down = 3 }, "", multiregion.ErrUnavailable},
		{"a suspect one before a corrupt one", func(c *cluster) { corrupt(c, 1); suspect(c, 2); corrupt(c, 3) }, "2", nil},
		{"a corrupt one that can read the key", func(c *cluster) { corrupt(c, 1); corrupt(c, 2); corrupt(c, 3) }, "1", nil},
	} {
		c := newCluster(t)
		// Each node has its own ID as the value, which shows who has answered.
		for id, data := range c.data {
			regiontest.Hold(t, data, regiontest.NewHistory("a="+id.String()+" b=3"), allKeys, through(3))
		}
		tc.change(c)
		kv, _, err := c.source.Reader(t.Context(), oneRegion(3, 1, 2, 3), 3).Get([]byte("a"), 2, mvcc.WithValues)
		if got := string(expect.Must(kv.Value.Bytes())); got != tc.want || !errors.Is(err, tc.err) {
			t.Errorf("%s: got %q, %v; want %q, %v", tc.name, got, err, tc.want, tc.err)
		}
	}
}

func TestEachValueIsReadFromAReplicaThatHasItIntact(t *testing.T) {
	h := regiontest.NewHistory("a=2 b=3 c=4 d=5")
	// Each bit says whether one node has one of the four values damaged.
	for damage := range 1 << 8 {
		c := newCluster(t)
		lost := map[string]bool{}
		for _, id := range []raftimpl.NodeID{1, 2} {
			regiontest.Hold(t, c.data[id], h, allKeys, through(5))
		}
		for i, key := range []string{"a", "b", "c", "d"} {
			for id := range raftimpl.NodeID(2) {
				if damage>>(2*i)&(1<<id) != 0 {
					regiontest.DamageValue(c.rot[id+1], key, mvcc.Revision(2+i))
				}
			}
			lost[key] = damage>>(2*i)&3 == 3
		}
		r := c.source.Reader(t.Context(), oneRegion(5, 1, 2), 5)
		var scanErr error
		for key, isLost := range lost {
			kv, _, err := r.Get([]byte(key), 5, mvcc.WithValues)
			if isLost {
				scanErr = mvcc.ErrDamaged
				expect.Error(t, err, mvcc.ErrDamaged)
				continue
			}
			expect.Error(t, err, nil)
			expect.Equal(t, "the key", key+"="+string(expect.Must(kv.Value.Bytes())), h.At(mvcc.SpanOf(kv.Key, nil), 5))
		}
		var keys regiontest.Listing
		if expect.Error(t, r.Scan(allKeys, 5, mvcc.WithValues, keys.Visit), scanErr); scanErr == nil {
			expect.Equal(t, "the scan", keys.String(), h.At(allKeys, 5))
		}
	}
}

func TestANodeWhoseCallFailedIsAskedLast(t *testing.T) {
	c, l := newCluster(t), oneRegion(2, 2, 3)
	for _, id := range []raftimpl.NodeID{2, 3} {
		regiontest.Hold(t, c.data[id], regiontest.NewHistory("a=1"), allKeys, through(2))
	}
	for i, step := range []struct {
		down raftimpl.NodeID
		want []raftimpl.NodeID
	}{{2, []raftimpl.NodeID{2, 3}}, {2, []raftimpl.NodeID{3}}, {3, []raftimpl.NodeID{3, 2}}, {0, []raftimpl.NodeID{2}}} {
		c.down, c.asked = step.down, nil
		if _, found, err := c.source.Reader(t.Context(), l, 2).Get([]byte("a"), 2, mvcc.WithValues); !found || !slices.Equal(c.asked, step.want) {
			t.Errorf("read %d asked %v, want %v; found %v, %v", i, c.asked, step.want, found, err)
		}
	}
}

func TestLocalReaderAsksNobody(t *testing.T) {
	c := newCluster(t)
	regiontest.Hold(t, c.data[2], regiontest.NewHistory("a=1"), allKeys, through(2))
	if _, _, err := c.source.LocalReader(oneRegion(2, 2), 2).Get([]byte("a"), 2, mvcc.WithValues); !errors.Is(err, multiregion.ErrUnavailable) || len(c.asked) > 0 {
		t.Errorf("got %v, after asking %v", err, c.asked)
	}
}

func FuzzPageRequest(f *testing.F) {
	data := regiontest.NewData(f)
	regiontest.Hold(f, data, regiontest.NewHistory("a=2 b=3"), allKeys, through(3))
	wiretest.Fuzz(f, func(request []byte) error {
		_, err := servePage(data, request)
		return err
	}, pageRequest{Read: local.Read{At: 3}, limit: 1}.encode(), pageRequest{Read: local.Read{Span: span("a", "b"), At: 2}}.encode())
}
