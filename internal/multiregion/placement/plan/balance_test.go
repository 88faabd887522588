package plan

import (
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func TestByteBalance(t *testing.T) {
	base := func() *fixture {
		f := newFixture(2, 1)
		for _, bytes := range []int64{300, 200, 150} {
			f.addRegion(bytes, 1)
		}
		return f
	}
	pinFor := func(d time.Duration) func(*fixture) {
		return func(f *fixture) { f.Memory.Pinned = map[multiregion.RegionID]time.Time{1: f.Now.Add(d)} }
	}
	checkPlans(t, base, []planCase{
		{"the largest region that fits moves", unchanged, "move 1 to [2]"},
		{"a move under way counts as done", func(f *fixture) { f.run(Moving, nodeIDs{2}, 1) }, ""},
		{"a pinned region stays", pinFor(time.Second), "move 2 to [2]; move 3 to [2]"},
		{"a pin runs out", pinFor(-time.Second), "move 1 to [2]"},
		{"a region that is not flushed stays", func(f *fixture) { f.report(1, 1).Durable = false }, "move 2 to [2]; move 3 to [2]"},
		{"the empty node lacks room", func(f *fixture) { f.node(2).Space = raftimpl.SpaceReturning }, ""},
		{"the empty node is down", func(f *fixture) { f.down(2, 0) }, ""},
	})
}

func TestByteBalanceLeavesSmallGaps(t *testing.T) {
	base := func() *fixture {
		f := newFixture(2, 1)
		f.Policy.MergeBytes = 0
		f.addRegion(970, 1)
		f.addRegion(30, 1)
		return f
	}
	otherHolds := func(bytes int64) func(*fixture) { return func(f *fixture) { f.addRegion(bytes, 2) } }
	checkPlans(t, base, []planCase{
		{"a gap of 5%", otherHolds(950), ""},
		{"a gap of over 5%", otherHolds(949), "move 2 to [2]"},
		{"a region that would only turn the gap around", func(f *fixture) {
			f.addRegion(940, 2)
			f.report(1, 1).Bytes, f.report(2, 1).Bytes = 950, 50
		}, ""},
	})
}

func TestLeaderBalance(t *testing.T) {
	base := func() *fixture {
		f := newFixture(3, 0)
		f.addRegions(500, 500, 500)
		f.Memory.LeadersBalanced = f.Now.Add(-leaderRoundInterval)
		return f
	}
	checkPlans(t, base, []planCase{
		{"one node leads all", unchanged, "transfer 1 from 1 to 2; transfer 2 from 1 to 3"},
		{"the last round was just now", func(f *fixture) { f.Memory.LeadersBalanced = f.Now }, ""},
		{"a node is shutting down", func(f *fixture) { f.node(2).ShuttingDown = true }, "transfer 1 from 1 to 3"},
		{"a node is down", func(f *fixture) { f.down(2, 0) }, ""},
		{"a region is busy", func(f *fixture) { f.run(Splitting, nil, 1) }, "transfer 2 from 1 to 2; transfer 3 from 1 to 3"},
		{"the counts differ by one", func(f *fixture) {
			f.addRegion(500, 2, 1, 3)
			f.addRegion(500, 2, 1, 3)
			f.addRegion(500, 3, 1, 2)
			f.addRegion(500, 3, 1, 2)
		}, ""},
	})

	f := base()
	f.Memory = Decide(f.input()).Memory
	if again := Decide(f.input()).Actions; len(again) > 0 {
		t.Errorf("the next plan does not wait for the reports to show the round: %+v", again)
	}
}

func TestDecideLeavesItsMemoryAlone(t *testing.T) {
	f := threeMembers(500)()
	f.Memory.Pinned = map[multiregion.RegionID]time.Time{1: f.Now.Add(-time.Second)}
	if p := Decide(f.input()); len(p.Memory.Pinned) != 0 || len(f.Memory.Pinned) != 1 {
		t.Errorf("an expired pin: the plan has %v, and its input %v", p.Memory.Pinned, f.Memory.Pinned)
	}
}
