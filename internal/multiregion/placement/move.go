package placement

import (
	"fmt"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// moveTimeout ends a move whose region has made no change for so long.
const moveTimeout = 2 * time.Minute

// startMove changes a region's replicas until it has the wanted layout.
func startMove(x *executor, region *multiregion.Descriptor, wanted multiregion.Layout, done func(error)) {
	op := x.begin(plan.KindOfMove(region, wanted), done, region.ID)
	moveThen(op, region, wanted, func() { op.end(nil) })
}

// moveThen brings a region to a layout, one change of replicas at a time, and goes
// on with then. If it gives up it ends the operation, and a later plan repairs whatever it left.
func moveThen(op *operation, region *multiregion.Descriptor, wanted multiregion.Layout, then func()) {
	if region.HasLayout(wanted) {
		then()
		return
	}
	x, config := op.executor, op.executor.config
	op.wanted = wanted
	isLeaving := func(id raftimpl.NodeID) bool {
		n := x.cluster.Node(id)
		return n == nil || n.Stage == ledger.StoreDraining
	}
	// The move ends if one of these starts to leave. Otherwise a move that a dead node holds up would hold up that node's removal.
	staying := slices.DeleteFunc(wanted.All(), isLeaving)
	progressed := config.Loop.Now()
	var step func()
	step = func() {
		region = x.ledger().Latest(region)
		switch {
		case region == nil || !x.cluster.CanMove(region, wanted) || slices.ContainsFunc(staying, isLeaving) ||
			config.Loop.Now().Sub(progressed) > moveTimeout:
			op.end(multiregion.ErrInterrupted)
		case region.HasLayout(wanted):
			x.recordEvent(multiregion.EventMove, region.ID, 0)
			config.Logger.Info("moved a region", "region", region.ID, "nodes", fmt.Sprint(wanted.All()))
			config.Trace.Emit(trace.Event{Kind: trace.RegionMoved, Region: uint64(region.ID)})
			then()
		default:
			op.send(region, nextChange(region, wanted, x.cluster.IsLive), func(res multiregion.Result) {
				if res.Code != multiregion.ResultDone {
					op.after(retryDelay, step)
					return
				}
				progressed = config.Loop.Now()
				step()
			})
		}
	}
	step()
}

// nextChange returns the one change that brings a region nearer to a layout which
// it does not have yet. A new voter joins as a learner, takes a snapshot, and is
// promoted. An old voter is removed only once its replacement votes, and a dead one goes before a live one.
func nextChange(region *multiregion.Descriptor, wanted multiregion.Layout, isLive func(raftimpl.NodeID) bool) multiregion.ChangeReplicas {
	voters, learners := slices.Clone(region.Members.Voters), slices.Clone(region.Members.Learners)
	shouldVote := func(id raftimpl.ReplicaID) bool { return slices.Contains(wanted.Voters, id.Node) }
	unwantedVoter := slices.IndexFunc(voters, func(id raftimpl.ReplicaID) bool { return !shouldVote(id) && !isLive(id.Node) })
	if unwantedVoter < 0 {
		unwantedVoter = slices.IndexFunc(voters, func(id raftimpl.ReplicaID) bool { return !shouldVote(id) })
	}
	unwantedLearner := slices.IndexFunc(learners, func(id raftimpl.ReplicaID) bool { return !wanted.Has(id.Node) })
	switch promoted := slices.IndexFunc(learners, shouldVote); {
	case unwantedLearner >= 0:
		learners = slices.Delete(learners, unwantedLearner, unwantedLearner+1)
	case len(voters) > len(wanted.Voters):
		voters = slices.Delete(voters, unwantedVoter, unwantedVoter+1)
	case promoted >= 0:
		voters = append(voters, learners[promoted])
		learners = slices.Delete(learners, promoted, promoted+1)
	default:
		missing := slices.DeleteFunc(wanted.All(), region.IsOn)
		// A replica's serial is the ConfVer that adds it, so a node that rejoins a region gets a higher one.
		learners = append(learners, raftimpl.ReplicaID{Node: missing[0], Serial: raftimpl.Serial(region.Epoch.ConfVer + 1)})
	}
	return multiregion.ChangeReplicas{Epoch: region.Epoch, Members: raftimpl.Membership{Voters: voters, Learners: learners}}
}
