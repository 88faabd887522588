package placement

import (
	"slices"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	firstPhase = "log open; PrepareMerge 1; AcceptMerge 2"
	committed  = "log commit; CommitMerge 2; log close"
	rolledBack = "log abort; RollbackMerge 1; RollbackMerge 2; log close"
)

// merge asks for region 1 to be merged into region 2.
func (f *fixture) merge() *outcome {
	var o outcome
	f.driver.Merge(1, 2, o.done)
	return &o
}

func TestMergeCommits(t *testing.T) {
	f := newFixture(t)
	o := f.merge()
	f.expect(2*mergeTimeout, firstPhase+"; "+committed)
	o.expect(t, nil)
	if f.ledger.Regions() != 1 || f.ledger.OpenMerges() != 0 || !slices.Equal(f.shipped, []multiregion.RegionID{2}) {
		t.Errorf("%d regions and %d open merges, and batches for %v", f.ledger.Regions(), f.ledger.OpenMerges(), f.shipped)
	}
	if got := f.service.Operations(); got != (multiregion.Operations{Merges: 1}) {
		t.Errorf("the counts are %+v", got)
	}
}

func TestTheDriverMergesSmallRegionsByItself(t *testing.T) {
	f := newFixture(t)
	f.service.config.Policy.MergeBytes = 1
	f.expect(time.Second, firstPhase+"; "+committed)
}

func TestMergeMovesItsSourceFirst(t *testing.T) {
	f := newFixture(t)
	var moved outcome
	f.driver.Move(2, 3, 4, moved.done)
	f.expect(time.Second, "ChangeReplicas 2")
	moved.expect(t, nil)
	o := f.merge()
	f.expect(time.Second, "ChangeReplicas 1; "+firstPhase+"; "+committed)
	o.expect(t, nil)
}

func TestARefusalRollsAMergeBack(t *testing.T) {
	f := newFixture(t)
	answer[multiregion.PrepareMerge](f, multiregion.ResultRefused)
	o := f.merge()
	f.expect(time.Second, "log open; PrepareMerge 1; "+rolledBack)
	o.expect(t, errRolledBack)

	answer[multiregion.AcceptMerge](f, multiregion.ResultRefused)
	o = f.merge()
	f.expect(time.Second, firstPhase+"; "+rolledBack)
	o.expect(t, errRolledBack)
	if got := f.ledger.LastIDs().Merge; got != 2 {
		t.Errorf("two merges have used the IDs through %d", got)
	}
}

func TestAnAcceptanceAfterTheTimeoutDoesNotCommit(t *testing.T) {
	f := newFixture(t)
	var accept func(multiregion.Result)
	f.intercept = func(c multiregion.Command, done func(multiregion.Result)) bool {
		switch c.(type) {
		case multiregion.AcceptMerge:
			accept = done
			return true
		case multiregion.RollbackMerge:
			if accept != nil {
				accept(multiregion.Result{Regions: []*multiregion.Descriptor{f.regions[2]}})
				accept = nil
			}
		}
		return false
	}
	o := f.merge()
	f.expect(mergeTimeout-time.Second, firstPhase)
	f.expect(2*time.Second, rolledBack)
	o.expect(t, errRolledBack)
}

func TestTheSourceIsFreedWhileTheTargetIsUnreachable(t *testing.T) {
	f := newFixture(t)
	// The target's epoch tells its RollbackMerge from the source's.
	f.apply(2, multiregion.RollbackMerge{})
	f.Run(time.Second)
	f.intercept = func(c multiregion.Command, done func(multiregion.Result)) bool {
		_, accept := c.(multiregion.AcceptMerge)
		forTarget := accept || c == multiregion.RollbackMerge{Merge: 1, Epoch: f.regions[2].Epoch}
		if forTarget {
			done(multiregion.Result{Code: multiregion.ResultUndecided})
		}
		return forTarget
	}
	o := f.merge()
	f.expect(2*mergeTimeout, firstPhase+"; log abort; RollbackMerge 1; RollbackMerge 2")
	o.expect(t, errRolledBack)
	if regions, err := f.driver.Regions(); err != nil || regions[0].State != multiregion.StateNormal || regions[1].State != multiregion.StateMerging {
		t.Errorf("the regions are %+v, %v", regions, err)
	}
	f.intercept = nil
	f.expect(time.Second, "RollbackMerge 2; log close")
	o.expect(t, errRolledBack)
}

func TestACommitIsRepeatedBeyondTheTimeout(t *testing.T) {
	f := newFixture(t)
	answer[multiregion.CommitMerge](f, multiregion.ResultUndecided)
	o := f.merge()
	f.expect(3*mergeTimeout, firstPhase+"; log commit; CommitMerge 2")
	o.expect(t)
	f.intercept = nil
	f.expect(time.Second, "CommitMerge 2; log close")
	o.expect(t, nil)
}

func TestANewLeaderFinishesAMergeByTheLedger(t *testing.T) {
	for _, c := range []struct {
		name string
		// stall keeps the old leader from getting any further.
		stall func(*fixture, multiregion.ResultCode)
		want  string
	}{
		{"without a verdict", answer[multiregion.AcceptMerge], rolledBack},
		{"with the verdict to commit", answer[multiregion.CommitMerge], "log abort; CommitMerge 2; log close"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t)
			c.stall(f, multiregion.ResultUndecided)
			o := f.merge()
			f.Run(time.Second)
			f.driver.Stop()
			o.expect(t, multiregion.ErrInterrupted)
			f.steps = nil
			f.expect(2*mergeTimeout, "")

			f.intercept = nil
			f.startDriver()
			f.expect(time.Second, c.want)
		})
	}
}

func TestAMergeDoesNotOpenWithoutAllItsReplicas(t *testing.T) {
	f := newFixture(t)
	f.nodes[3].space = raftimpl.SpaceShort
	f.onSpace()
	o := f.merge()
	f.expect(steadyTimeout+time.Second, "")
	o.expect(t, errUnsteady)
}
