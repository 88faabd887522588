package placement

import (
	"errors"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

const (
	// tickInterval is how often the driver polls and plans while something is going on.
	tickInterval = 100 * time.Millisecond
	// planIntervalPerRegion slows the planning of a large cluster that changes all the time.
	planIntervalPerRegion = 50 * time.Microsecond
	// idleInterval is how often the driver looks at every region although nothing has
	// changed. Once there has been no news for settleTime, it is at least idleIntervalPerRegion for each region.
	idleInterval          = time.Second
	settleTime            = 3 * time.Second
	idleIntervalPerRegion = 2 * time.Millisecond
)

// Driver is the placement driver, for one term of the journal's leader. On each
// tick it brings its picture of the nodes up to date, makes a plan if one is due,
// starts what the plan says, and polls the nodes. All that it must not forget is
// in the ledger, so its successor needs nothing from it. It lives on the loop.
type Driver struct {
	// Admin takes an operator's requests.
	*Admin

	config   *Config
	journal  Journal
	poller   *poller
	executor *executor
	space    *spaceMonitor
	upgrader *upgrader

	memory plan.Memory
	// changed says that something has happened since the last plan that may call for another.
	changed            bool
	planned, cleanedUp time.Time

	stopped bool
	onStop  func()
}

func newDriver(config *Config, term raftimpl.Term, journal Journal, shipNow func(*multiregion.Descriptor), events *eventLog) *Driver {
	d := &Driver{
		config:  config,
		journal: journal,
		memory: plan.Memory{
			Indivisible: map[multiregion.RegionID]plan.RegionStatus{},
			Pinned:      map[multiregion.RegionID]time.Time{},
		},
	}
	noteChange := func() { d.changed = true }
	d.poller = &poller{
		config: config, term: term, log: journal.Log, members: journal.Members.Members, format: journal.Format.Format, noteChange: noteChange,
	}
	d.executor = &executor{
		config: config, log: journal.Log, cluster: &d.poller.cluster, shipNow: shipNow, events: events, noteChange: noteChange,
		engaged: map[multiregion.RegionID]*operation{}, lastIDs: currentLedger(journal.Log).LastIDs(),
	}
	d.space = &spaceMonitor{config: config, log: journal.Log, alarms: journal.Space, poller: d.poller, started: config.Loop.Now()}
	d.upgrader = &upgrader{record: journal.Format, poller: d.poller, executor: d.executor}
	d.Admin = &Admin{
		config: config, log: journal.Log, cluster: &d.poller.cluster, refreshCluster: d.poller.refresh, executor: d.executor,
		pin: func(id multiregion.RegionID, until time.Time) { d.memory.Pinned[id] = until },
	}
	return d
}

func (d *Driver) start() {
	for _, open := range currentLedger(d.journal.Log).Merges() {
		resumeMerge(d.executor, open)
	}
	d.tick()
}

// Stop ends the driver with its term. The operations under way end with multiregion.ErrInterrupted.
func (d *Driver) Stop() {
	d.stopped = true
	d.onStop()
	d.executor.interruptAll()
}

func (d *Driver) tick() {
	if d.stopped {
		return
	}
	l, now := currentLedger(d.journal.Log), d.config.Loop.Now()
	d.poller.refresh()
	d.space.review()

	regions := time.Duration(l.DirectoryLen())
	idle := idleInterval
	if now.Sub(d.poller.lastNews) > settleTime {
		idle = max(idle, regions*idleIntervalPerRegion)
	}
	if since := now.Sub(d.planned); since >= idle || (d.changed && since >= regions*planIntervalPerRegion) {
		d.plan(l, now)
	}
	if now.Sub(d.cleanedUp) >= idle {
		d.cleanedUp = now
		for _, order := range plan.CleanUp(&d.poller.cluster, l) {
			d.carryOut(order)
		}
	}
	busy := len(d.executor.operations) > 0 || l.Tail.Memory() > 0
	d.poller.poll(now, busy)
	d.config.Loop.After(tickInterval, d.tick)
}

// plan makes a plan and carries it out.
func (d *Driver) plan(l *ledger.Ledger, now time.Time) {
	p := plan.Decide(plan.Input{
		Now: now, Wall: d.config.Loop.Wall(), Self: d.config.Self, ElectionTimeout: d.config.ElectionTimeout, Policy: d.config.Policy,
		Cluster: &d.poller.cluster, Ledger: l, Members: d.journal.Members.Members(), Running: d.executor.running(), Memory: d.memory,
	})
	d.planned = now
	d.changed = p.Postponed
	d.memory = p.Memory
	d.poller.setShares(p.Shares)
	for _, action := range p.Actions {
		d.carryOut(action)
	}
}

func (d *Driver) carryOut(action plan.Action) {
	switch a := action.(type) {
	case plan.Split:
		startSplit(d.executor, a.Region.Descriptor, nil, func(err error) {
			if errors.Is(err, errIndivisible) {
				d.memory.Indivisible[a.Region.ID] = a.Region
			}
		})
	case plan.Merge:
		startMerge(d.executor, a.Source, a.Target, nil)
	case plan.Move:
		startMove(d.executor, a.Region, a.To, nil)
	case plan.SendOrder:
		d.poller.order(a.Node, a.Order)
	case plan.Reseed:
		d.config.Logger.Warn("ordered a damaged node to refill", "node", a.Node)
		d.poller.order(a.Node, multiregion.Order{Kind: multiregion.OrderReseed})
	case plan.RaiseCorrupt:
		d.journal.Corruption.Corrupt(a.Node)
	case plan.HandOverJournal:
		d.journal.Members.HandOver(a.To)
	case plan.MemberJoined:
		d.journal.Members.Joined(a.Member)
	case plan.MemberDrained:
		d.journal.Members.Drained(a.Node)
	case plan.RemoveStore:
		d.removeDrainedStore(a.Node)
	}
}

func (d *Driver) removeDrainedStore(id raftimpl.NodeID) {
	d.journal.Log.Log(ledger.AdvanceStore{ID: id, Stage: ledger.StoreRemoved}, func() {
		// Each plan repeats the removal until it is applied, so this may not be the first.
		if d.poller.cluster.Node(id) == nil {
			return
		}
		d.poller.refresh()
		d.config.Logger.Info("removed a store", "store", id)
		d.config.Trace.Emit(trace.Event{Kind: trace.StoreRemoved})
		d.poller.dismiss(id)
	})
}
