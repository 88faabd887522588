package plan

import (
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const longAgo = 2 * time.Hour

func TestRepairsWithThreeReplicas(t *testing.T) {
	base := func() *fixture {
		f := newFixture(4, 3)
		f.addRegion(500, 1, 2, 3)
		return f
	}
	deadAnd := func(change func(spare *Node)) func(*fixture) {
		return func(f *fixture) {
			f.down(3, longAgo)
			change(f.node(4))
		}
	}
	checkPlans(t, base, []planCase{
		{"all is in place", unchanged, ""},
		{"a node is down for less than the rebuild delay", func(f *fixture) { f.down(3, time.Hour) }, ""},
		{"a node is dead", deadAnd(func(*Node) {}), "move 1 to [1 2 4]"},
		{"the spare node is down", deadAnd(func(n *Node) { n.Live = false }), ""},
		{"the spare node is short", deadAnd(func(n *Node) { n.Space = raftimpl.SpaceShort }), ""},
		{"the spare node is damaged", deadAnd(func(n *Node) { n.Repair = multiregion.RepairAssessing }), ""},
		{"the spare node is shutting down", deadAnd(func(n *Node) { n.ShuttingDown = true }), ""},
		{"the spare node is a learner", deadAnd(func(n *Node) { n.Learner = true }), ""},
		{"the spare node has never started", deadAnd(func(n *Node) { n.Stage = ledger.StoreAdded }), ""},
		{"the region has no leader", func(f *fixture) { f.down(1, longAgo) }, ""},
		{"a node is leaving", func(f *fixture) { f.setMember(3, multiregion.Leaving, false) }, "move 1 to [1 2 4]"},
		{"a node is leaving, and its replacement is down", func(f *fixture) {
			f.setMember(3, multiregion.Leaving, false)
			f.down(4, 0)
		}, ""},
		{"a move has left a learner", func(f *fixture) { f.addLearner(f.regions[0], 4) }, "move 1 to [1 2 3]"},
		{"a learner is preferred to an empty node", func(f *fixture) {
			f.down(3, longAgo)
			f.addStore(ledger.StoreStarted)
			f.addLearner(f.regions[0], 5)
		}, "move 1 to [1 2 5]"},
		{"the less loaded node is preferred", func(f *fixture) {
			f.down(3, longAgo)
			f.addStore(ledger.StoreStarted)
			f.addRegion(500, 1, 2, 4)
			f.run(Splitting, nil, 2)
		}, "move 1 to [1 2 5]"},
		{"more replicas are wanted", func(f *fixture) { f.Policy.Replicas = 5 }, "move 1 to [1 2 3 4]"},
		{"fewer are wanted, and one is down", func(f *fixture) {
			f.Policy.Replicas = 2
			f.down(2, 0)
		}, "move 1 to [1 3]"},
	})
}

func TestRepairsWithAReplicaOnEveryMember(t *testing.T) {
	base := func() *fixture {
		f := newFixture(4, 0)
		f.addRegion(500, 1, 2, 3)
		return f
	}
	checkPlans(t, base, []planCase{
		{"a voter joins", func(f *fixture) { f.setMember(4, multiregion.Joining, false) }, "move 1 to [1 2 3 4]"},
		{"a learner joins", func(f *fixture) { f.setMember(4, multiregion.Joining, true) }, "move 1 to [1 2 3] with learners [4]"},
		{"a member has never started", func(f *fixture) { f.setMember(4, multiregion.Added, false) }, ""},
		{"a new member is down", func(f *fixture) { f.down(4, 0) }, ""},
		{"a learner is promoted", func(f *fixture) { f.addLearner(f.regions[0], 4) }, "move 1 to [1 2 3 4]"},
		{"a learner is promoted while it is down", func(f *fixture) {
			f.addLearner(f.regions[0], 4)
			f.down(4, 0)
		}, ""},
		{"a dead member keeps its replica", func(f *fixture) { f.down(3, longAgo) }, "move 1 to [1 2 3 4]"},
		{"a store gets nothing", func(f *fixture) { f.addStore(ledger.StoreStarted) }, "move 1 to [1 2 3 4]"},
		{"a repair goes before a split", func(f *fixture) { f.Policy.SplitBytes = 400 }, "move 1 to [1 2 3 4]"},
	})
}
