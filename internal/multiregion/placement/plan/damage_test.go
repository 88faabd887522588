package plan

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// damage has nodes report that all their replicas are damaged, and that they are ready to be reseeded.
func (f *fixture) damage(ids ...raftimpl.NodeID) {
	for _, id := range ids {
		n := f.node(id)
		n.Repair, n.OtherCopiesVerified = multiregion.RepairAssessed, true
		for _, rp := range n.Reports {
			rp.Damaged = true
		}
	}
}

func TestReseeding(t *testing.T) {
	base := func() *fixture {
		f := threeMembers(500)()
		f.damage(3)
		return f
	}
	checkPlans(t, base, []planCase{
		{"the others are intact", unchanged, "reseed 3"},
		{"the others have not read their copies", func(f *fixture) { f.node(3).OtherCopiesVerified = false }, ""},
		{"another voter is down", func(f *fixture) { f.down(2, 0) }, ""},
		{"another voter lacks the journal", func(f *fixture) { f.node(2).HasJournal = false }, ""},
		{"another voter lacks the region", func(f *fixture) { f.report(1, 2).Region = nil }, ""},
		{"another node is reseeding", func(f *fixture) { f.node(2).Repair = multiregion.RepairReseeding }, ""},
		{"the directory is incomplete", (*fixture).hearOfHalfASplit, ""},
		{"two nodes are damaged", func(f *fixture) { f.damage(2) }, "reseed 2"},
		{"the last order may not show yet", func(f *fixture) { f.Memory = Decide(f.input()).Memory }, ""},
		{"the last order had no effect", func(f *fixture) {
			f.Memory = Decide(f.input()).Memory
			f.Now = f.Now.Add((reseedStepTimeouts + 1) * f.ElectionTimeout)
		}, "reseed 3"},
	})
}

func TestLeadersLeaveDamagedNodes(t *testing.T) {
	base := func() *fixture {
		f := newFixture(3, 0)
		f.addRegion(500, 3, 1, 2)
		return f
	}
	checkPlans(t, base, []planCase{
		{"a region goes to the voter that has come furthest", func(f *fixture) {
			f.damage(3)
			f.report(1, 2).Applied++
		}, "transfer 1 from 3 to 2; reseed 3"},
		{"the last poll is not answered", func(f *fixture) {
			f.node(3).Repair, f.node(3).AwaitingReply = multiregion.RepairAssessing, true
		}, ""},
		{"the journal's leader is not reseeded under itself", func(f *fixture) { f.damage(1) }, "journal to 2"},
		{"the journal does not go to a node that is shutting down", func(f *fixture) {
			f.damage(1)
			f.node(2).ShuttingDown = true
		}, "journal to 3"},
	})
}

func TestAGroupOfTwoIsReseededAlthoughItLosesItsQuorum(t *testing.T) {
	checkPlans(t, func() *fixture { return newFixture(2, 0) }, []planCase{
		{"the intact voter leads", func(f *fixture) {
			f.addRegion(500, 1, 2)
			f.damage(2)
		}, "reseed 2"},
		{"the intact voter must lead first", func(f *fixture) {
			f.addRegion(500, 2, 1)
			f.damage(2)
			f.node(2).AwaitingReply = true
		}, "transfer 1 from 2 to 1"},
	})
}

func TestCorruptAlarm(t *testing.T) {
	base := func() *fixture {
		f := newFixture(3, 2)
		f.addRegion(500, 2, 3)
		return f
	}
	reseededWithoutState := func(f *fixture) {
		f.damage(2)
		f.node(3).Reseeded = true
		f.node(3).Reports[1] = &multiregion.Report{ID: 1, Serial: 1}
	}
	checkPlans(t, base, []planCase{
		{"every copy is damaged", func(f *fixture) { f.damage(2, 3) }, "corrupt 2; corrupt 3"},
		{"the other copy is out of reach", func(f *fixture) {
			f.damage(2)
			f.down(3, 0)
		}, ""},
		{"the other copy was given up", reseededWithoutState, "corrupt 2; corrupt 3"},
		{"the other copy is in a parent that has yet to split", func(f *fixture) {
			reseededWithoutState(f)
			f.node(3).Reports[9] = &multiregion.Report{ID: 9, Serial: 1, Region: regiontest.Region(9, "", "", 4, 2, 3)}
		}, ""},
		{"the copies are disputed", func(f *fixture) { f.node(3).Disputed = true }, "corrupt 3"},
	})
}

func TestOnlyReseededNodesHaveReplicasStartedForThem(t *testing.T) {
	base := func() *fixture {
		f := threeMembers(500, 500)()
		delete(f.node(2).Reports, 1)
		delete(f.node(3).Reports, 2)
		f.node(3).Reseeded = true
		return f
	}
	checkPlans(t, base, []planCase{
		{"it lacks a replica", unchanged, "start 2 on 3"},
		{"it has an earlier replica of the region", func(f *fixture) { f.regions[0].Members.Voters[2].Serial = 2 }, "start 1 on 3; start 2 on 3"},
		{"the last poll is not answered", func(f *fixture) { f.node(3).AwaitingReply = true }, ""},
	})
}
