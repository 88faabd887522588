package multiregion

import (
	"errors"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	pollInterval     = 100 * time.Millisecond
	idlePollInterval = 500 * time.Millisecond
	// idlePlanInterval is how often the driver looks at every region when nothing has changed.
	idlePlanInterval = time.Second
	// A large cluster that has had no news for settleTime is looked at less often still.
	settleTime        = 3 * time.Second
	idlePlanPerRegion = 2 * time.Millisecond
	// planPerRegion slows the planning of a large cluster that changes all the time.
	planPerRegion = 50 * time.Microsecond
	// stepPause separates the attempts of an operation's step.
	stepPause = 20 * time.Millisecond
	// maxNews is how many descriptors go in one update.
	maxNews = 256
)

// ErrInterrupted says that an operation may or may not have taken effect.
var ErrInterrupted = errors.New("the operation was interrupted, by a new leader or a region that does not answer; it may have taken effect")

// Placement is what the driver aims for.
type Placement struct {
	// A region splits above SplitBytes, and merges below MergeBytes once
	// MergeDelay has passed since its last split.
	SplitBytes, MergeBytes int64
	MergeDelay             time.Duration
	// MergeTimeout is how long a merge may go without a verdict.
	MergeTimeout time.Duration
	// Replicas is the number of each region's. Zero puts one on every member.
	Replicas int
	// RebuildDelay is how long a node stays dead before its replicas are rebuilt elsewhere.
	RebuildDelay time.Duration
}

// Driver is the placement driver, for one term of the journal's leader. It
// decides splits, merges and moves from the nodes' reports. All that it must
// not forget is in the ledger, so its successor needs nothing from it. It lives on the loop.
type Driver struct {
	env       Env
	term      raftimpl.Term
	placement Placement
	journal   Journal
	router    *Router
	shipper   *Shipper
	stopped   bool

	census     census
	planner    planner
	operations []*operation // oldest first
	engaged    map[RegionID]*operation

	lastRegion RegionID
	lastMerge  mergeID

	changed                              bool // since the last plan
	started, planned, surveyed, lastNews time.Time
}

// operation is a split, merge or move under way, or a change of the stores. A region is in one at a time.
type operation struct {
	driver  *Driver
	state   RegionState
	regions []RegionID
	// wanted is where a move is taking regions[0].
	wanted seats
	over   bool
	// done, if not nil, is called once, and may be before the operation is over.
	done func(error)
}

// StartDriver drives until Stop. The ledger must have applied all earlier terms.
func StartDriver(shipper *Shipper, term raftimpl.Term, p Placement) *Driver {
	d := &Driver{
		env: shipper.env, term: term, placement: p, journal: shipper.journal, router: shipper.router, shipper: shipper,
		engaged: map[RegionID]*operation{}, started: shipper.env.Loop.Now(),
	}
	d.planner = planner{Driver: d, indivisible: map[RegionID]standing{}, pinned: map[RegionID]time.Time{}}
	d.router.driver = d
	ledger := d.ledger()
	d.lastRegion, d.lastMerge = ledger.lastRegion, ledger.lastMerge
	for _, m := range ledger.merges {
		d.resumeMerge(m)
	}
	d.tick()
	return d
}

// Stop ends the driver with its term.
func (d *Driver) Stop() {
	d.stopped, d.router.driver = true, nil
	for _, op := range slices.Clone(d.operations) {
		op.end(ErrInterrupted)
	}
}

func (d *Driver) ledger() *Ledger {
	ledger, _ := d.journal.Ledger()
	return ledger
}

func (d *Driver) refresh() {
	d.changed = d.census.refresh(d.env, d.journal.Members(), d.ledger().stores) || d.changed
}

func (d *Driver) tick() {
	if d.stopped {
		return
	}
	ledger, now := d.ledger(), d.env.Loop.Now()
	d.refresh()
	d.reviewSpace()
	regions := time.Duration(ledger.directory.Len())
	idlePause := idlePlanInterval
	if now.Sub(d.lastNews) > settleTime {
		idlePause = max(idlePause, regions*idlePlanPerRegion)
	}
	if since := now.Sub(d.planned); since >= idlePause || (d.changed && since >= regions*planPerRegion) {
		d.changed, d.planned = false, now
		d.planner.plan(ledger, now)
	}
	if now.Sub(d.surveyed) >= idlePause {
		d.surveyed = now
		d.census.orderCleanUp(ledger)
	}
	d.poll(now, len(d.operations) > 0 || ledger.Tail.Memory() > 0)
	d.env.Loop.After(pollInterval, d.tick)
}

func (d *Driver) poll(now time.Time, busy bool) {
	addresses := d.census.addresses()
	for _, n := range d.census.nodes {
		var pause time.Duration
		switch {
		case n.awaited:
			// A poll that overtook an answer would get all the reports again.
			pause = d.env.ElectionTimeout
		case !busy && len(n.orders) == 0 && now.Sub(d.lastNews) > idlePollInterval:
			pause = idlePollInterval
		}
		if now.Sub(n.polled) >= pause {
			d.notify(n)
			d.env.Network.Send(n.ID, channel.Poll, poll{d.term, n.seen, addresses, n.orders}.encode())
			n.polled, n.awaited, n.orders = now, true, nil
		}
	}
}

func (d *Driver) handleAnswer(from raftimpl.NodeID, payload []byte) {
	n := d.census.byID[from]
	a, err := decodeAnswer(payload)
	if n == nil || err != nil || !n.take(a) {
		return
	}
	if len(a.reports) > 0 {
		d.changed, d.lastNews = true, d.env.Loop.Now()
	}
	if n.isStore && n.stage == storeAdded {
		d.journal.Log(storeAdvance{n.ID, storeStarted}, nil)
	}

	ledger := d.ledger()
	var news []*Descriptor
	for _, rp := range a.reports {
		if rp.Region == nil {
			continue
		}
		if ledger.isNews(rp.Region) {
			news = append(news, rp.Region)
		}
		// A store has no journal to show it the watermarks' proofs after a restart.
		if _, rc := ledger.watermarks.At(rp.Region.Span.Start); a.whole && rc.region == rp.ID && rp.Applied < rc.proof.Index {
			n.order(order{kind: orderProve, region: rp.ID, serial: rp.Serial, proof: rc.proof})
		}
	}
	for some := range slices.Chunk(news, maxNews) {
		d.journal.Log(directoryUpdate(some), func() { d.changed = true })
	}
}

func (d *Driver) begin(state RegionState, done func(error), regions ...RegionID) *operation {
	op := &operation{driver: d, state: state, regions: regions, done: done}
	d.operations = append(d.operations, op)
	for _, id := range regions {
		d.engaged[id] = op
	}
	return op
}

// answer tells the one who asked, if it has not been told.
func (op *operation) answer(err error) {
	if done := op.done; done != nil {
		op.done = nil
		done(err)
	}
}

func (op *operation) disengage(id RegionID) {
	if op.driver.engaged[id] == op {
		delete(op.driver.engaged, id)
	}
	op.driver.changed = true
}

func (op *operation) end(err error) {
	d := op.driver
	op.over, d.operations = true, slices.DeleteFunc(d.operations, func(other *operation) bool { return other == op })
	for _, id := range op.regions {
		op.disengage(id)
	}
	op.answer(err)
}

// unlessOver guards a step that runs later.
func (op *operation) unlessOver(step func()) func() {
	return func() {
		if !op.over {
			step()
		}
	}
}

func (op *operation) after(pause time.Duration, step func()) {
	op.driver.env.Loop.After(pause, op.unlessOver(step))
}

func (op *operation) log(u Update, then func()) { op.driver.journal.Log(u, op.unlessOver(then)) }

// send has a region apply a command, and goes on once the directory shows the result.
func (op *operation) send(to *Descriptor, c command, then func(result)) {
	d := op.driver
	d.router.deliver(to, encodeCommand(c), func(res result) {
		switch {
		case op.over:
		case slices.ContainsFunc(res.regions, d.ledger().isNews):
			op.log(directoryUpdate(res.regions), func() { then(res) })
		default:
			then(res)
		}
	})
}
