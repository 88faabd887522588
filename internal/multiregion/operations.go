package multiregion

import (
	"fmt"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/trace"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	// splitPatience and movePatience end an operation whose region does not get on with it.
	splitPatience = 10 * time.Second
	movePatience  = 2 * time.Minute
)

var errIndivisible = Refusal("the region holds a single key, whose versions stay together")

// split divides a region at key, or in the middle if that is empty.
func (d *Driver) split(region *Descriptor, key []byte, finished func(error)) {
	op := d.begin(stateSplitting, finished, region.ID)
	d.lastRegion++
	now := d.env.Loop.Now()
	c := split{region.Epoch, key, d.lastRegion, d.env.Loop.Wall().UnixMilli()}
	var attempt func()
	attempt = func() {
		op.send(region, c, func(res result) {
			switch {
			case res.fate == done || d.ledger().find(c.child) != nil:
				d.record(eventSplit, region.ID, c.child)
				d.env.Logger.Info("split a region", "region", region.ID, "new-region", c.child)
				d.env.Trace.Emit(trace.Event{Kind: trace.RegionSplit, Region: uint64(region.ID)})
				op.end(nil)
			case res.fate == indivisible:
				op.end(errIndivisible)
			case res.fate == refused || d.env.Loop.Now().Sub(now) > splitPatience:
				op.end(ErrInterrupted)
			default:
				op.after(stepPause, attempt)
			}
		})
	}
	op.log(reserveUpdate{region: c.child}, attempt)
}

// kindOfMove sets apart the moves that only promote or remove replicas. They are cheap, so many run at once.
func kindOfMove(region *Descriptor, wanted seats) RegionState {
	if region.needsCopy(wanted) {
		return stateMoving
	}
	return stateReseating
}

// move puts a region's replicas in the wanted seats.
func (d *Driver) move(region *Descriptor, wanted seats, finished func(error)) {
	op := d.begin(kindOfMove(region, wanted), finished, region.ID)
	op.moveTo(region, wanted, func() { op.end(nil) })
}

// moveTo changes one replica at a time: it adds a learner, which takes a
// snapshot, promotes it, and removes another. If it gives up, the planner
// sees to whatever it left.
func (op *operation) moveTo(region *Descriptor, wanted seats, then func()) {
	d := op.driver
	if region.isExactlyOn(wanted) {
		then()
		return
	}
	op.wanted = wanted
	draining := func(node raftimpl.NodeID) bool {
		return d.census.byID[node] == nil || d.census.byID[node].stage == storeDraining
	}
	// A move that is held up by a dead node must not outlast the order to remove that node.
	staying := slices.DeleteFunc(wanted.all(), draining)
	progressed := d.env.Loop.Now()
	var step func()
	step = func() {
		region = d.ledger().latest(region)
		unfit := func(node raftimpl.NodeID) bool {
			n := d.census.byID[node]
			seated := slices.Contains(region.voters(), node) || (slices.Contains(wanted.learners, node) && region.isOn(node))
			return !seated && (n == nil || !n.takesReplicas())
		}
		switch {
		case region == nil || slices.ContainsFunc(wanted.all(), unfit) || slices.ContainsFunc(staying, draining) ||
			d.env.Loop.Now().Sub(progressed) > movePatience:
			op.end(ErrInterrupted)
		case region.isExactlyOn(wanted):
			d.record(eventMove, region.ID, 0)
			d.env.Logger.Info("moved a region", "region", region.ID, "nodes", fmt.Sprint(wanted.all()))
			d.env.Trace.Emit(trace.Event{Kind: trace.RegionMoved, Region: uint64(region.ID)})
			then()
		default:
			op.send(region, region.stepToward(wanted, func(node raftimpl.NodeID) bool { return !d.census.isLive(node) }), func(res result) {
				if res.fate != done {
					op.after(stepPause, step)
					return
				}
				progressed = d.env.Loop.Now()
				step()
			})
		}
	}
	step()
}
