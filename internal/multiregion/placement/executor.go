package placement

import (
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
)

// retryDelay separates the attempts at one step of an operation.
const retryDelay = 20 * time.Millisecond

// executor keeps track of the operations under way, and has what they need to
// reach the regions and the journal. The steps of each kind are in split.go, merge.go and move.go.
type executor struct {
	config  *Config
	log     LedgerLog
	cluster *plan.Cluster
	shipNow func(*multiregion.Descriptor)
	events  *eventLog
	// noteChange tells the driver that a new plan may be called for.
	noteChange func()

	// operations are those under way, oldest first. engaged has the one that each region is in.
	operations []*operation
	engaged    map[multiregion.RegionID]*operation
	// lastIDs are the highest that have been handed out. They may be ahead of the ledger's.
	lastIDs ledger.ReserveIDs
}

func (x *executor) ledger() *ledger.Ledger { return currentLedger(x.log) }

// begin starts an operation that has some regions to itself. done, unless it is nil, is told its outcome.
func (x *executor) begin(kind plan.OperationKind, done func(error), regions ...multiregion.RegionID) *operation {
	op := &operation{executor: x, kind: kind, regions: regions, done: done}
	x.operations = append(x.operations, op)
	for _, id := range regions {
		x.engaged[id] = op
	}
	return op
}

// running describes the operations for a plan.
func (x *executor) running() []plan.Operation {
	all := make([]plan.Operation, len(x.operations))
	for i, op := range x.operations {
		released := func(id multiregion.RegionID) bool { return x.engaged[id] != op }
		all[i] = plan.Operation{Kind: op.kind, Regions: slices.DeleteFunc(slices.Clone(op.regions), released), Wanted: op.wanted}
	}
	return all
}

func (x *executor) isAddingStore() bool {
	return slices.ContainsFunc(x.operations, func(op *operation) bool { return op.kind == plan.AddingStore })
}

func (x *executor) interruptAll() {
	for _, op := range slices.Clone(x.operations) {
		op.end(multiregion.ErrInterrupted)
	}
}

func (x *executor) recordEvent(kind multiregion.EventKind, region, other multiregion.RegionID) {
	x.events.add(multiregion.Event{At: x.config.Loop.Now(), Kind: kind, Region: region, Other: other})
}

// operation is a split, a merge, a move or a change of the stores that is under
// way. It is a chain of steps, each of which waits with after, log or send. Those
// drop the next step if the operation has ended meanwhile.
type operation struct {
	executor *executor
	kind     plan.OperationKind
	regions  []multiregion.RegionID
	// wanted is the layout that regions[0] is being moved to, if it is.
	wanted multiregion.Layout
	ended  bool
	// done is nil if nobody waits for the outcome, or it has been told.
	done func(error)
}

func (op *operation) unlessEnded(step func()) func() {
	return func() {
		if !op.ended {
			step()
		}
	}
}

// after goes on after a delay.
func (op *operation) after(delay time.Duration, then func()) {
	op.executor.config.Loop.After(delay, op.unlessEnded(then))
}

// log goes on once the journal has applied an update.
func (op *operation) log(u ledger.Update, then func()) { op.executor.log.Log(u, op.unlessEnded(then)) }

// send sends a region a command. It goes on with the result, once the directory shows the descriptors that came with it.
func (op *operation) send(to *multiregion.Descriptor, c multiregion.Command, then func(multiregion.Result)) {
	x := op.executor
	x.config.Router.Send(to, multiregion.EncodeCommand(c), func(res multiregion.Result) {
		switch {
		case op.ended:
		case slices.ContainsFunc(res.Regions, x.ledger().IsNews):
			op.log(ledger.UpdateDirectory(res.Regions), func() { then(res) })
		default:
			then(res)
		}
	})
}

// answer tells the outcome to whoever asked for the operation, unless they have been told.
func (op *operation) answer(err error) {
	if done := op.done; done != nil {
		op.done = nil
		done(err)
	}
}

// release lets other operations have a region.
func (op *operation) release(id multiregion.RegionID) {
	x := op.executor
	if x.engaged[id] == op {
		delete(x.engaged, id)
	}
	x.noteChange()
}

func (op *operation) end(err error) {
	x := op.executor
	op.ended = true
	x.operations = slices.DeleteFunc(x.operations, func(other *operation) bool { return other == op })
	for _, id := range op.regions {
		op.release(id)
	}
	op.answer(err)
}
