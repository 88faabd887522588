package plan

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
)

// regionOnThreeOfFour has the region busy, so that the plans have no repairs.
func regionOnThreeOfFour(replicas int) func() *fixture {
	return func() *fixture {
		f := newFixture(4, replicas)
		f.addRegion(500, 1, 2, 3)
		f.run(Splitting, nil, 1)
		return f
	}
}

func TestJoins(t *testing.T) {
	checkPlans(t, regionOnThreeOfFour(0), []planCase{
		{"a voter has its votes", func(f *fixture) { f.setMember(3, multiregion.Joining, false) }, "joined 3"},
		{"a voter has no replica", func(f *fixture) { f.setMember(4, multiregion.Joining, false) }, ""},
		{"a voter has only a learner", func(f *fixture) {
			f.setMember(4, multiregion.Joining, false)
			f.addLearner(f.regions[0], 4)
		}, ""},
		{"a learner has its replica", func(f *fixture) {
			f.setMember(4, multiregion.Joining, true)
			f.addLearner(f.regions[0], 4)
		}, "joined 4"},
		{"a learner waits for its snapshot", func(f *fixture) {
			f.setMember(4, multiregion.Joining, true)
			f.addLearner(f.regions[0], 4)
			f.report(1, 4).Region = nil
		}, ""},
		{"the regions have enough replicas without it", func(f *fixture) {
			f.Policy.Replicas = 3
			f.setMember(4, multiregion.Joining, false)
		}, "joined 4"},
		{"the regions need it", func(f *fixture) {
			f.Policy.Replicas = 4
			f.setMember(4, multiregion.Joining, false)
		}, ""},
	})
}

func TestRemovals(t *testing.T) {
	base := func() *fixture {
		f := regionOnThreeOfFour(3)()
		f.setMember(4, multiregion.Leaving, false)
		f.addStore(ledger.StoreDraining)
		return f
	}
	checkPlans(t, base, []planCase{
		{"both hold nothing", unchanged, "drained 4; remove store 5"},
		{"the member has a learner", func(f *fixture) { f.addLearner(f.regions[0], 4) }, "remove store 5"},
		{"a replica is on its way to the store", func(f *fixture) { f.run(Moving, nodeIDs{1, 2, 5}) }, "drained 4"},
		{"a region has no leader to confirm it", func(f *fixture) { f.down(1, 0) }, ""},
		{"the directory is incomplete", (*fixture).hearOfHalfASplit, ""},
		{"a region lacks a voter", func(f *fixture) {
			f.addRegion(500, 1, 2)
			f.run(Splitting, nil, 2)
		}, "remove store 5"},
		{"a region lacks a voter, and the member is a learner", func(f *fixture) {
			f.addRegion(500, 1, 2)
			f.run(Splitting, nil, 2)
			f.setMember(4, multiregion.Leaving, true)
		}, "drained 4; remove store 5"},
	})
}
