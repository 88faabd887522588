package leader

import (
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/sequencer"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement"
	"github.com/hmetcd/hmetcd/internal/multiregion/shipper"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// tickInterval is how often the leader looks for decisions that time calls for.
const tickInterval = 2 * loop.Grain

// term is everything that runs for one term that this member leads. It begins at
// the election, when the sequencer can already receive writes. It starts only once
// the journal has applied an entry of this term, because only then is the
// journal's state known to include all that earlier leaders committed.
type term struct {
	config *Config
	number raftimpl.Term

	sequencer *sequencer.Sequencer
	// shipper and driver are nil until the term starts.
	shipper *shipper.Shipper
	driver  *placement.Driver

	members    *membership
	retries    retryExpiry
	safePoints *safePointTracker

	started, stopped bool
}

func newTerm(c *Config, number raftimpl.Term, safePoints *safePointTracker) *term {
	t := &term{config: c, number: number, retries: retryExpiry{logger: c.Logger}, safePoints: safePoints}
	t.members = &membership{self: c.Self, nodes: c.Nodes, group: c.Journal.Group(), view: c.Journal.View}
	t.sequencer = sequencer.New(sequencer.Config{
		Limits:          c.Limits,
		Loop:            c.Loop,
		ElectionTimeout: c.ElectionTimeout,
		Log:             c.Journal.Group(),
		View:            c.Journal.View,
		Readers:         c.Readers,
		HasCaughtUp:     t.members.hasCaughtUp,
		Fail:            c.Fail,
	})
	t.members.submit = t.sequencer.Submit
	return t
}

func (t *term) applied() {
	switch {
	case t.started:
		t.sequencer.Applied()
	case t.config.Journal.View().Applied.Term == t.number:
		t.start()
	}
}

func (t *term) start() {
	c := t.config
	t.started = true
	view, submit := c.Journal.View, t.sequencer.Submit
	// The shipper and the driver read the committed view, and submit their decisions to the sequencer.
	log := &ledgerLog{view: view, submit: submit}
	t.shipper = shipper.Start(c.Loop, c.Router, log)
	t.sequencer.Start(c.Journal.State(), t.shipper, c.Rand)
	t.driver = c.Placement.StartDriver(t.number, placement.Journal{
		Log:        log,
		Members:    t.members,
		Corruption: &corruptionAlarm{view: view, submit: submit, logger: c.Logger},
		Space:      &shortageAlarms{view: view, submit: submit, nodes: c.Nodes, now: c.Loop.Now, logger: c.Logger, trace: c.Trace},
		Format:     &formatUpgrade{view: view, submit: submit, logger: c.Logger},
	}, t.shipper.ShipNow)
	t.tick()
}

func (t *term) stop() {
	t.stopped = true
	t.sequencer.Stop()
	if t.started {
		t.shipper.Stop()
		t.driver.Stop()
	}
}

func (t *term) tick() {
	if t.stopped {
		return
	}
	t.sequencer.Tick()
	if state, available := t.sequencer.State(); available {
		t.submitDueDecisions(state)
	}
	t.config.Loop.After(tickInterval, t.tick)
}

// submitDueDecisions submits what time calls for, given the state after all decisions so far.
func (t *term) submitDueDecisions(state *journal.State) {
	now := t.config.Loop.Now()
	for _, due := range t.config.LeaseTimers.Due(expiriesPerTick) {
		t.sequencer.Submit(expireLease(due))
	}
	if forget, due := t.retries.due(state, now, t.config.Loop.Wall()); due {
		t.sequencer.Submit(sequencer.Decision{Decide: sequencer.Always(forget)})
	}
	if safePoint := t.safePoints.highest(now, state); safePoint > state.SafePoint {
		t.sequencer.Submit(sequencer.Decision{Decide: sequencer.Always(journal.AdvanceSafePoint{SafePoint: safePoint})})
	}
}
