package replica

import (
	"errors"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func withLearner(d *multiregion.Descriptor, node raftimpl.NodeID) multiregion.ChangeReplicas {
	learner := raftimpl.ReplicaID{Node: node, Serial: raftimpl.Serial(d.Epoch.ConfVer + 1)}
	return multiregion.ChangeReplicas{Epoch: d.Epoch, Members: raftimpl.Membership{Voters: d.Members.Voters, Learners: []raftimpl.ReplicaID{learner}}}
}

func withLearnerPromoted(d *multiregion.Descriptor) multiregion.ChangeReplicas {
	return multiregion.ChangeReplicas{Epoch: d.Epoch, Members: raftimpl.Membership{Voters: d.Replicas()}}
}

func without(d *multiregion.Descriptor, node raftimpl.NodeID) multiregion.ChangeReplicas {
	voters := slices.DeleteFunc(slices.Clone(d.Members.Voters), func(id raftimpl.ReplicaID) bool { return id.Node == node })
	return multiregion.ChangeReplicas{Epoch: d.Epoch, Members: raftimpl.Membership{Voters: voters}}
}

// oneRegion returns a settled cluster whose first region has the keys a=4 and x=3.
func oneRegion(t *testing.T) *cluster {
	c := newCluster(t)
	c.ship(firstRegion(), regiontest.NewHistory("a=2 x=3 a=4"), 1, 4, done)
	c.Run(settleTime)
	return c
}

func TestALearnerIsPromotedOnlyOnceItHasItsSnapshot(t *testing.T) {
	c := oneRegion(t)
	joiner := c.nodes[3]
	joiner.noRoom = errors.New("no snapshots")
	d := c.send(1, withLearner(firstRegion(), 4), done)[0]
	c.send(1, withLearner(firstRegion(), 4), refused)
	c.expect([]*node{joiner}, "1?", "")
	c.send(1, withLearnerPromoted(d), undecided)

	joiner.noRoom = nil
	c.expect(c.nodes, "1[,)", "a=4 x=3")
	c.send(1, withLearnerPromoted(d), done)
	c.restartAll()
	c.expect(c.nodes, "1[,)", "a=4 x=3")
	if kv, _, err := joiner.data.Get(local.Read{Span: regiontest.Span("a", ""), At: 2}, mvcc.WithValues); err != nil || string(expect.Must(kv.Value.Bytes())) != "2" {
		t.Errorf("the snapshot has an old version as %v, %v", kv.Value, err)
	}
}

func TestACopyThatLacksARecordIsNotPassedOn(t *testing.T) {
	c := oneRegion(t)
	leader := c.leader(1)
	_, s := leader.data.Published().At(nil)
	s.Usage.Keys++
	c.send(1, withLearner(firstRegion(), 4), done)
	c.expect(c.nodes[3:], "1?", "")
	if !leader.set.Reports()[0].Damaged {
		t.Error("the leader does not report its damage")
	}
}

func TestASnapshotReplacesAnotherRegionOnlyIfThatIsMergedAway(t *testing.T) {
	c, source, target, _ := twoRegions(t)
	commit := c.prepare(source, target)
	// The node leaves the target before it hears of the commit, and later joins it again.
	n := c.follower(1, 2)
	n.set.Obey(multiregion.Order{Kind: multiregion.OrderDestroyRemoved, Region: 2, Serial: 1})
	c.Run(settleTime)
	d := c.send(2, commit, done)[0]
	d = c.send(2, without(d, n.ID), done)[0]
	c.send(2, withLearner(d, n.ID), done)
	c.expect([]*node{n}, "1[,m) 2?", "a=2")

	n.set.Obey(multiregion.Order{Kind: multiregion.OrderMarkMerged, Region: 1, Serial: 1})
	c.expect(c.founders(), "2[,)", "a=2 x=5")
	c.restartAll()
	c.expect(c.founders(), "2[,)", "a=2 x=5")
}

func TestAChangeWaitsWhileItWouldCostTheQuorum(t *testing.T) {
	c := oneRegion(t)
	dead := c.follower(1)
	c.crash(dead)
	c.Run(settleTime)
	// The founders' IDs add up to 6.
	live := 6 - dead.ID - c.leader(1).ID
	c.send(1, without(firstRegion(), live), undecided)
	c.send(1, without(firstRegion(), dead.ID), done)
}

func TestALeaderHandsOverBeforeItIsRemoved(t *testing.T) {
	c := oneRegion(t)
	old := c.leader(1)
	c.send(1, without(firstRegion(), old.ID), undecided)
	c.Run(settleTime)
	c.send(1, without(firstRegion(), old.ID), done)
}

func TestARemovedReplicaStaysAwayUntilItIsAddedAgain(t *testing.T) {
	c := oneRegion(t)
	n := c.follower(1)
	d := c.send(1, without(firstRegion(), n.ID), done)[0]
	n.set.Obey(multiregion.Order{Kind: multiregion.OrderDestroyRemoved, Region: 1, Serial: 2})
	c.expect([]*node{n}, "1[,)", "a=4 x=3")

	n.set.TakeReports(true)
	n.set.Obey(multiregion.Order{Kind: multiregion.OrderDestroyRemoved, Region: 1, Serial: 1})
	c.expect([]*node{n}, "", "")
	if got := n.set.TakeReports(false); !slices.Equal(got, []multiregion.Report{{ID: 1}}) {
		t.Errorf("the removal is reported as %+v", got)
	}
	if left, err := n.Store.Measure(mvcc.StoredSpan{Generation: mvcc.FirstGeneration}, mvcc.NeverCompacted, 4); err != nil || left.Keys > 0 || len(n.Host.Logs()) > 0 {
		t.Errorf("the removal has left %+v and the logs %v, %v", left, n.Host.Logs(), err)
	}

	c.restartAll()
	n.set.Obey(multiregion.Order{Kind: multiregion.OrderStartReplica, Region: 1, Serial: 1})
	c.expect([]*node{n}, "", "")
	c.send(1, withLearner(d, n.ID), done)
	c.expect(c.founders(), "1[,)", "a=4 x=3")
}

func TestAReseededNodeStartsAReplicaOnlyOnOrder(t *testing.T) {
	c := oneRegion(t)
	n := c.nodes[3]
	c.crash(n)
	n.reseeded = true
	c.start(n)
	c.send(1, withLearner(firstRegion(), 4), done)
	c.expect([]*node{n}, "", "")
	n.set.Obey(multiregion.Order{Kind: multiregion.OrderStartReplica, Region: 1, Serial: 2})
	c.expect(c.nodes, "1[,)", "a=4 x=3")
}

func TestAReplicaThatHearsFromNobodyIsStopped(t *testing.T) {
	c := newCluster(t)
	c.nodes[3].set.Obey(multiregion.Order{Kind: multiregion.OrderStartReplica, Region: 7, Serial: 1})
	c.expect(c.nodes[3:], "7?", "")
	c.Run(abandonedAfter)
	c.expect(c.nodes[3:], "", "")
}

func TestOrphansAreErasedAndNothingElse(t *testing.T) {
	c := oneRegion(t)
	n := c.nodes[0]
	var generations [2]mvcc.Generation
	for i := range generations {
		var err error
		if generations[i], err = n.Store.NewGeneration(); err != nil {
			t.Fatal(err)
		}
	}
	if err := n.set.EraseOrphans(generations[1]); err != nil {
		t.Fatal(err)
	}
	c.expect(c.founders(), "1[,)", "a=4 x=3")
	if left, err := n.Store.Generations(); err != nil || slices.Contains(left, generations[0]) || !slices.Contains(left, generations[1]) {
		t.Errorf("of the orphan %d and the spared %d, the store has %v, %v", generations[0], generations[1], left, err)
	}
}
