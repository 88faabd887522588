package offline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/multiregion/replica"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

var (
	span    = regiontest.Span
	through = regiontest.Through
)

// seededNode stores a history on a node, divides it into regions on the founders 1, 2 and 3, and opens the node's replicas.
func seededNode(t *testing.T, w *regiontest.World, h *regiontest.History, regionBytes int64) (*replica.Set, *local.Data, *ledger.Ledger) {
	n, founders := w.NewNode(1), []raftimpl.NodeID{1, 2, 3}
	n.Start(t, founders...)
	regiontest.Hold(t, local.NewData(n.Store), h, mvcc.Span{}, through(h.Revision()))
	l, err := Seed(n.Store, founders, through(h.Revision()), regionBytes)
	if err != nil {
		t.Fatal(err)
	}
	data := local.NewData(n.Store)
	set, err := replica.Open(replica.Config{
		Self: 1, Loop: n.Loop, Network: n.Network, Host: n.Host, Data: data, FlushTracker: n.FlushTracker, Logger: regiontest.Logger, Founders: founders,
	})
	if err != nil {
		t.Fatal(err)
	}
	return set, data, l
}

func TestSeedMakesRegionsThatANodeCanStart(t *testing.T) {
	for script, want := range map[string]string{
		"":                        "1[,)=0",
		"a=1 b=1":                 "1[,)=4",
		"a=1 b=1 c=1 d=1 e=1":     "1[,c)=4 2[c,e)=4 3[e,)=2",
		"a=1 a=2 a=3 b=1 -b c=11": "1[,b)=6 2[b,)=6",
	} {
		h := regiontest.NewHistory(script)
		set, data, l := seededNode(t, regiontest.NewWorld(), h, 4)
		var regions []string
		for _, rp := range set.Reports() {
			s := rp.Region.Span
			regions = append(regions, fmt.Sprintf("%d[%s,%s)=%d", rp.ID, s.Start, s.End, rp.Bytes))
			listed, d := l.RegionAt(s.Start)
			_, receipt := l.WatermarkAt(s.Start)
			if !listed.Equal(s) || d.ID != rp.ID || len(d.Voters()) != 3 || receipt.Through != h.Revision() || l.LastIDs().Region < rp.ID {
				t.Errorf("%q: for region %d the ledger has %+v, %+v and %+v", script, rp.ID, d, receipt, l.LastIDs())
			}
		}
		if got := strings.Join(regions, " "); got != want {
			t.Errorf("%q: the regions are %s, want %s", script, got, want)
		}
		if got, want := regiontest.List(t, data), h.At(mvcc.Span{}, h.Revision()); got != want {
			t.Errorf("%q: the keys are %q, want %q", script, got, want)
		}
	}
}

// ledgerAt returns a ledger whose tail has a history's changes above a revision.
func ledgerAt(h *regiontest.History, dropped mvcc.Revision) *ledger.Ledger {
	l := ledger.NewSeeded([]*multiregion.Descriptor{regiontest.Region(1, "", "", 1, 1)}, through(dropped))
	h.AddTo(l.Tail, dropped)
	return l
}

func TestSalvageNamesWhatANodeCannotSupply(t *testing.T) {
	data, h := regiontest.NewData(t), regiontest.NewHistory("a=2 a=3 a=4 a=5 a=6 a=7")
	regiontest.Hold(t, data, h, span("", "c"), through(4))
	// The keys from c to e are not here, and those up to g lag behind the tail.
	regiontest.Hold(t, data, h, span("e", "g"), through(3))
	regiontest.Hold(t, data, h, span("g", "m"), multiregion.Watermark{Through: 5, Compacted: 3, SafePoint: 3})
	// These can no longer be read at any revision that is known to be committed.
	regiontest.Hold(t, data, h, span("m", ""), multiregion.Watermark{Through: 7, Compacted: 7, SafePoint: 6})
	s := NewSalvage(data, ledgerAt(h, 4), 5, 2)
	if want := []mvcc.Span{span("c", "g"), span("m", "")}; !slices.EqualFunc(s.Missing, want, mvcc.Span.Equal) || s.SafePoint != 3 {
		t.Errorf("%q are missing, and the safe point is %d", s.Missing, s.SafePoint)
	}
}

func TestSalvageCopiesTheJournalsHistory(t *testing.T) {
	const committed = "a=2 x=3 a=4 -x y=6 "
	data, h := regiontest.NewData(t), regiontest.NewHistory(committed+"b=7 x=8")
	regiontest.Hold(t, data, h, span("", "m"), through(3))
	// This replica has taken a change from a leader that this node's journal never heard of.
	regiontest.Hold(t, data, regiontest.NewHistory(committed+"z=7"), span("m", ""), through(7))
	s := NewSalvage(data, ledgerAt(h, 3), 6, 2)
	to := regiontest.NewData(t).Store()
	if err := s.CopyTo(t.Context(), to); err != nil || len(s.Missing) > 0 {
		t.Fatalf("%q are missing; %v", s.Missing, err)
	}
	for at := s.SafePoint; at <= h.Revision(); at++ {
		var keys regiontest.Listing
		err := to.Scan(mvcc.StoredSpan{Generation: mvcc.FirstGeneration}, at, mvcc.WithValues, keys.Visit)
		if want := h.At(mvcc.Span{}, at); err != nil || keys.String() != want {
			t.Errorf("at %d the copy has %q, %v; want %q", at, keys, err, want)
		}
	}

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := s.CopyTo(ctx, regiontest.NewData(t).Store()); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled copy ends with %v", err)
	}
}
