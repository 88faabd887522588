package replica

import (
	"errors"
	"fmt"
	"testing"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// twoRegions returns a cluster whose regions 1 and 2 meet at m. Region 1 has the history through 3, and region 2 through 5.
func twoRegions(t *testing.T) (c *cluster, left, right *multiregion.Descriptor, h *regiontest.History) {
	c, h = newCluster(t), regiontest.NewHistory("a=2 x=3 a=4 x=5 b=6 y=7")
	c.ship(firstRegion(), h, 1, 3, done)
	left, right = c.split(firstRegion(), "m", 2)
	c.ship(right, h, 3, 5, done)
	c.expect(c.founders(), "1[,m) 2[m,)", "a=2 x=5")
	return c, left, right, h
}

// prepare takes merge 1 through its first phase, and returns the command that would commit it.
func (c *cluster) prepare(source, target *multiregion.Descriptor) multiregion.CommitMerge {
	c.t.Helper()
	var frozen *multiregion.Descriptor
	// Each command may come twice.
	for range 2 {
		frozen = c.send(source.ID, multiregion.PrepareMerge{Merge: 1, Epoch: source.Epoch}, done)[0]
		c.send(target.ID, multiregion.AcceptMerge{Merge: 1, Epoch: target.Epoch, Source: frozen}, done)
	}
	return multiregion.CommitMerge{Merge: 1, Source: source.ID, Prepared: frozen.Since}
}

func TestMergeInEitherDirection(t *testing.T) {
	for _, leftward := range []bool{true, false} {
		c, source, target, h := twoRegions(t)
		if leftward {
			source, target = target, source
		}
		commit := c.prepare(source, target)
		merged := c.send(target.ID, commit, done)[0]
		c.send(target.ID, commit, done)
		// The frozen source was at the next version.
		if merged.Epoch.Version <= source.Epoch.Version+1 {
			t.Errorf("the merged region's version, %d, is not above its source's", merged.Epoch.Version)
		}
		want := fmt.Sprintf("%d[,)", target.ID)
		c.expect(c.founders(), want, "a=2 x=5")

		c.ship(merged, h, 5, 7, refused)
		c.ship(merged, h, 3, 7, done)
		c.restartAll()
		c.nodes[0].set.Obey(multiregion.Order{Kind: multiregion.OrderStartReplica, Region: source.ID, Serial: 9})
		c.expect(c.founders(), want, "a=4 b=6 x=5 y=7")
	}
}

func TestRegionsInAMergeKeepStillUntilTheRollback(t *testing.T) {
	c, source, target, h := twoRegions(t)
	c.prepare(source, target)
	c.Run(settleTime)
	c.restartAll()
	frozen := c.leader(1).set.RegionAt([]byte("a"))
	c.Run(settleTime)
	c.ship(frozen, h, 3, 7, refused)
	c.ship(target, h, 5, 7, done)
	for d, key := range map[*multiregion.Descriptor]string{frozen: "b", target: "y"} {
		c.send(d.ID, multiregion.Split{Epoch: d.Epoch, Key: []byte(key), Child: 3}, refused)
		c.send(d.ID, withLearner(d, 4), refused)
		c.send(d.ID, multiregion.PrepareMerge{Merge: 2, Epoch: d.Epoch}, refused)
		// Another merge's rollback does not end this one.
		c.send(d.ID, multiregion.RollbackMerge{Merge: 2, Epoch: d.Epoch}, done)
		c.send(d.ID, multiregion.Split{Epoch: d.Epoch, Key: []byte(key), Child: 3}, refused)
	}
	c.expect(c.founders(), "1[,m) 2[m,)", "a=2 x=5 y=7")

	thawed := c.send(1, multiregion.RollbackMerge{Merge: 1, Epoch: source.Epoch}, done)[0]
	released := c.send(2, multiregion.RollbackMerge{Merge: 1, Epoch: target.Epoch}, done)[0]
	c.send(1, multiregion.RollbackMerge{Merge: 1, Epoch: source.Epoch}, done)
	c.ship(thawed, h, 3, 7, done)
	c.split(released, "y", 3)
	c.expect(c.founders(), "1[,m) 2[m,y) 3[y,)", "a=4 b=6 x=5 y=7")
}

func TestARollbackThatOvertakesTheFirstPhaseHasItRefused(t *testing.T) {
	c, source, target, _ := twoRegions(t)
	c.send(1, multiregion.RollbackMerge{Merge: 1, Epoch: source.Epoch}, done)
	c.send(2, multiregion.RollbackMerge{Merge: 1, Epoch: target.Epoch}, done)
	c.send(1, multiregion.PrepareMerge{Merge: 1, Epoch: source.Epoch}, refused)
	c.send(2, multiregion.AcceptMerge{Merge: 1, Epoch: target.Epoch, Source: source}, refused)
}

func TestATargetAcceptsOnlyANeighbourOnTheSameNodes(t *testing.T) {
	c, _, target, _ := twoRegions(t)
	for _, source := range []*multiregion.Descriptor{regiontest.Region(1, "", "g", 3, 1, 2, 3), regiontest.Region(1, "", "m", 3, 1, 2, 4)} {
		c.send(2, multiregion.AcceptMerge{Merge: 1, Epoch: target.Epoch, Source: source}, refused)
	}
}

func TestPrepareMergeWaitsForEveryReplica(t *testing.T) {
	c, source, _, _ := twoRegions(t)
	absent := c.follower(1)
	c.crash(absent)
	c.send(1, multiregion.PrepareMerge{Merge: 1, Epoch: source.Epoch}, undecided)
	c.start(absent)
	c.Run(settleTime)
	c.send(1, multiregion.PrepareMerge{Merge: 1, Epoch: source.Epoch}, done)
}

func TestANodeThatMissedTheCommitMergesAfterTheSourcesGroupIsGone(t *testing.T) {
	c, source, target, _ := twoRegions(t)
	absent := c.follower(1, 2)
	// The node gets the PrepareMerge, and never hears that it is committed.
	leader := c.leader(1).set.registry.replicas[1].group
	before := leader.CommitIndex()
	c.Net.Blocked = func(_, to raftimpl.NodeID, _ channel.ID, _ []byte) bool {
		return to == absent.ID && leader.CommitIndex() > before
	}
	frozen := c.send(1, multiregion.PrepareMerge{Merge: 1, Epoch: source.Epoch}, done)[0]
	c.crash(absent)
	c.Net.Blocked = nil
	c.send(2, multiregion.AcceptMerge{Merge: 1, Epoch: target.Epoch, Source: frozen}, done)
	c.send(2, multiregion.CommitMerge{Merge: 1, Source: 1, Prepared: frozen.Since}, done)
	// It comes back before the target has cut its log, so it needs no snapshot.
	c.Run(regiontest.ElectionTimeout / 2)
	absent.noRoom = errors.New("no snapshots")
	c.start(absent)
	c.expect(c.founders(), "2[,)", "a=2 x=5")
}

func TestATargetThatHasLostItsSourceTakesASnapshot(t *testing.T) {
	c, source, target, _ := twoRegions(t)
	commit := c.prepare(source, target)
	n := c.follower(1, 2)
	c.Run(settleTime)
	n.set.Obey(multiregion.Order{Kind: multiregion.OrderDestroyMerged, Region: 1, Serial: 1})
	c.expect([]*node{n}, "2[m,)", "x=5")
	c.send(2, commit, done)
	c.expect(c.founders(), "2[,)", "a=2 x=5")
}
