package shipper

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// fixture is a shipper's journal and its regions.
type fixture struct {
	*regiontest.World
	shipper *Shipper
	ledger  *ledger.Ledger
	goal    multiregion.Watermark
	// sent has the batches that no test has looked at, and unanswered the callbacks of all that wait.
	sent       []string
	unanswered []func(multiregion.Result)
}

func newFixture(l *ledger.Ledger, script string) *fixture {
	h := regiontest.NewHistory(script)
	h.AddTo(l.Tail, 1)
	f := &fixture{World: regiontest.NewWorld(), ledger: l, goal: through(h.Revision())}
	f.shipper = Start(f.NewLoop(), f, f)
	return f
}

func (f *fixture) Ledger() (*ledger.Ledger, multiregion.Watermark) { return f.ledger.Clone(), f.goal }

func (f *fixture) Log(u ledger.Update, applied func()) {
	f.After(time.Millisecond, func() {
		f.ledger.Apply(u)
		applied()
	})
}

func (f *fixture) Send(to *multiregion.Descriptor, command []byte, done func(multiregion.Result)) {
	c, _ := multiregion.DecodeCommand(command)
	f.sent = append(f.sent, fmt.Sprintf("region %d %s", to.ID, describeBatch(c.(*multiregion.Batch))))
	f.unanswered = append(f.unanswered, done)
}

// expect lets a second pass, in which exactly these batches must be sent, in any order.
func (f *fixture) expect(t *testing.T, want ...string) {
	t.Helper()
	f.Run(time.Second)
	slices.Sort(f.sent)
	if !slices.Equal(f.sent, want) {
		t.Fatalf("sent %q, want %q", f.sent, want)
	}
	f.sent = nil
}

func (f *fixture) answerAll(res multiregion.Result) {
	waiting := f.unanswered
	f.unanswered = nil
	for _, done := range waiting {
		done(res)
	}
}

func TestTheWatermarkRisesOnlyWhenTheRegionHasCommitted(t *testing.T) {
	f := newFixture(threeRegions(), "a=2 x=3")
	f.expect(t, "region 1 1..3: a@2", "region 3 1..3: x@3")
	f.expect(t)
	f.answerAll(multiregion.Result{Code: multiregion.ResultUndecided})
	f.expect(t, "region 1 1..3: a@2", "region 3 1..3: x@3")
	entry := raftimpl.Position{Index: 7, Term: 2}
	f.answerAll(multiregion.Result{Entry: entry})
	f.expect(t)
	if _, got := f.ledger.WatermarkAt([]byte("x")); got != (ledger.Receipt{Watermark: through(3), Region: 3, Entry: entry}) {
		t.Errorf("the receipt is %+v", got)
	}
	if _, got := f.ledger.WatermarkAt([]byte("h")); got.Through != 1 {
		t.Errorf("an idle region's watermark has moved to %d", got.Through)
	}
}

func TestARefusalTeachesTheDirectory(t *testing.T) {
	f := newFixture(ledger.New([]raftimpl.NodeID{1}), "a=2 x=3")
	f.expect(t, "region 1 1..3: a@2 x@3")
	f.answerAll(multiregion.Result{Code: multiregion.ResultRefused, Regions: []*multiregion.Descriptor{region(1, "", "g", 2), region(2, "g", "", 2)}})
	f.expect(t, "region 1 1..3: a@2", "region 2 1..3: x@3")
}

func TestCompactionAndSafePointReachIdleRegions(t *testing.T) {
	f := newFixture(threeRegions(), "")
	f.expect(t)
	for _, f.goal = range []multiregion.Watermark{{Through: 1, Compacted: 1}, {Through: 1, Compacted: 1, SafePoint: 1}} {
		f.expect(t, "region 1 1..1:", "region 2 1..1:", "region 3 1..1:")
		f.answerAll(multiregion.Result{})
		f.expect(t)
		if _, got := f.ledger.WatermarkAt([]byte("h")); got.Watermark != f.goal {
			t.Fatalf("the watermark is %+v, want %+v", got.Watermark, f.goal)
		}
	}
}

func TestALargeBacklogHoldsUpOnlyItsOwnWritersUntilItDrains(t *testing.T) {
	f := newFixture(threeRegions(), "")
	for f.ledger.Tail.Memory() <= ledger.TailLimit/3 {
		f.goal.Through++
		addLarge(f.ledger, "a", f.goal.Through)
	}
	hasRoomFor := func(key string) bool {
		return f.shipper.Credit(touching(key)).Left > 0
	}
	f.expect(t, "region 1 1..5: a@2 a@3 a@4 a@5")
	if hasRoomFor("a") || !hasRoomFor("x") {
		t.Errorf("room in the stalled region is %v, and elsewhere %v", hasRoomFor("a"), hasRoomFor("x"))
	}
	f.answerAll(multiregion.Result{})
	f.expect(t, "region 1 5..9: a@6 a@7 a@8 a@9")
	if !hasRoomFor("a") {
		t.Error("there is no room, although the region has taken a batch")
	}
}

func TestBatchesInFlightAreBounded(t *testing.T) {
	key := func(i int) string { return fmt.Sprintf("%02d", i) }
	var regions []*multiregion.Descriptor
	var script string
	for i := range maxInFlight + 5 {
		regions = append(regions, region(multiregion.RegionID(i+1), key(i), key(i+1), 2))
		script += key(i) + "=v "
	}
	regions[0].Span.Start, regions[len(regions)-1].Span.End = nil, nil
	f := newFixture(ledger.NewSeeded(regions, through(1)), script)
	for _, want := range []int{maxInFlight, 5, 0} {
		f.Run(time.Second)
		if len(f.unanswered) != want {
			t.Fatalf("%d batches are in flight, want %d", len(f.unanswered), want)
		}
		f.answerAll(multiregion.Result{})
	}
}

func TestAStoppedShipperNeitherSendsNorLogs(t *testing.T) {
	f := newFixture(threeRegions(), "a=2")
	f.expect(t, "region 1 1..2: a@2")
	f.shipper.Stop()
	f.answerAll(multiregion.Result{})
	f.goal.Compacted = 2
	f.expect(t)
	if _, got := f.ledger.WatermarkAt([]byte("a")); got.Through != 1 {
		t.Errorf("the watermark has moved to %d", got.Through)
	}
}
