package plan

import (
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func TestRegionSizes(t *testing.T) {
	sized := func(sizes ...int64) func(*fixture) { return func(f *fixture) { f.addRegions(sizes...) } }
	checkPlans(t, threeMembers(), []planCase{
		{"at both limits", sized(1000, 100, 500), ""},
		{"over the split size", sized(500, 1001), "split 2"},
		{"the only region is small", sized(0), ""},
		{"the smaller neighbour is on the left", sized(200, 99, 300), "merge 2 into 1"},
		{"the smaller neighbour is on the right", sized(300, 99, 200), "merge 2 into 3"},
		{"the result just fits", sized(950, 50), "merge 2 into 1"},
		{"the result would split again", sized(951, 50), ""},
		{"a region is in one merge at a time", sized(10, 10, 10), "merge 1 into 2"},
		{"merges run side by side", sized(10, 10, 10, 10), "merge 1 into 2; merge 3 into 4"},
	})
}

func TestSplits(t *testing.T) {
	triedAt := func(bytes, keys int64, version uint64) func(*fixture) {
		return func(f *fixture) {
			f.Memory.Indivisible = map[multiregion.RegionID]RegionStatus{
				1: {Descriptor: regiontest.Region(1, "", "", version), Bytes: bytes, Keys: keys},
			}
		}
	}
	checkPlans(t, threeMembers(2000), []planCase{
		{"a follower is down", func(f *fixture) { f.down(3, 0) }, "split 1"},
		{"the leader is down", func(f *fixture) { f.down(1, 0) }, ""},
		{"the leader is at an old epoch", func(f *fixture) { f.report(1, 1).Region = regiontest.Region(1, "", "", 4, 1, 2, 3) }, ""},
		{"it is splitting already", func(f *fixture) { f.run(Splitting, nil, 1) }, ""},
		{"the furthest replica has been compacted", func(f *fixture) { f.report(1, 2).Applied, f.report(1, 2).Bytes = 11, 500 }, ""},
		{"it was indivisible, and has grown a little", triedAt(1601, 4, 5), ""},
		{"it was indivisible, and has grown by a quarter", triedAt(1600, 4, 5), "split 1"},
		{"it was indivisible, with other keys", triedAt(2000, 1, 5), "split 1"},
		{"it was indivisible, with another span", triedAt(2000, 4, 4), "split 1"},
	})
}

func TestMerges(t *testing.T) {
	splitAgo := func(d time.Duration) func(*fixture) {
		return func(f *fixture) { f.regions[1].SplitAt = f.Wall.Add(-d).UnixMilli() }
	}
	checkPlans(t, threeMembers(200, 50, 300), []planCase{
		{"the source has just split", splitAgo(59 * time.Second), ""},
		{"the merge delay has passed", splitAgo(time.Minute), "merge 2 into 1"},
		{"a wrong clock dated the split", splitAgo(-time.Hour), "merge 2 into 1"},
		{"a replica is down", func(f *fixture) { f.down(3, 0) }, ""},
		{"a replica is short of space", func(f *fixture) { f.node(3).Space = raftimpl.SpaceShort }, ""},
		{"the source is not flushed", func(f *fixture) { f.report(2, 3).Durable = false }, ""},
		{"the source is damaged", func(f *fixture) { f.report(2, 3).Damaged = true }, ""},
		{"the source has a replica without a state", func(f *fixture) { f.report(2, 3).Region = nil }, ""},
		{"the source is busy", func(f *fixture) { f.run(Splitting, nil, 2) }, ""},
		{"the smaller neighbour is busy", func(f *fixture) { f.run(Splitting, nil, 1) }, "merge 2 into 3"},
		{"the smaller neighbour is not flushed", func(f *fixture) { f.report(1, 3).Durable = false }, "merge 2 into 3"},
	})
}

func sourceOnOtherNodes() *fixture {
	f := newFixture(4, 3)
	f.addRegion(50, 1, 2, 3)
	f.addRegion(500, 2, 3, 4)
	return f
}

func TestMergeThatHasToMoveItsSource(t *testing.T) {
	running := func(kind OperationKind, n int) func(*fixture) {
		return func(f *fixture) {
			for range n {
				f.run(kind, nodeIDs{1, 2, 3})
			}
		}
	}
	checkPlans(t, sourceOnOtherNodes, []planCase{
		{"one more move may start", running(Moving, maxMoves-1), "merge 1 into 2"},
		{"too many moves", running(Moving, maxMoves), ""},
		{"too many merges that move", running(Merging, maxMoves), ""},
	})

	f := sourceOnOtherNodes()
	f.node(4).ShuttingDown = true
	if p := Decide(f.input()); len(p.Actions) > 0 || !p.Postponed {
		t.Errorf("with a destination that is shutting down, the plan is %+v", p)
	}
}

func TestOperationsAreBounded(t *testing.T) {
	for _, c := range []struct {
		name             string
		kind             OperationKind
		members          int
		bytes            int64
		voters           nodeIDs
		replicas, wanted int
	}{
		{"splits", Splitting, 3, 2000, nodeIDs{1, 2, 3}, 0, maxSplits},
		{"merges", Merging, 3, 10, nodeIDs{1, 2, 3}, 0, maxMerges},
		{"repairs that copy", Moving, 3, 500, nodeIDs{1, 2}, 0, maxMoves},
		{"moves that balance", Moving, 2, 500, nodeIDs{1}, 1, maxMoves},
		{"repairs that only remove", Reconfiguring, 2, 500, nodeIDs{1, 2}, 1, maxReconfigurations},
	} {
		f := newFixture(c.members, c.replicas)
		for range 300 {
			f.addRegion(c.bytes, c.voters...)
		}
		f.run(c.kind, nil)
		if got := len(Decide(f.input()).Actions); got != c.wanted-1 {
			t.Errorf("%s: %d are planned beside one that runs, want %d", c.name, got, c.wanted-1)
		}
	}
}
