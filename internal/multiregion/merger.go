package multiregion

import (
	"time"

	"github.com/hmetcd/hmetcd/internal/trace"
)

// steadyPatience is how long a merge waits for replicas that have just split or moved.
const steadyPatience = 5 * time.Second

var (
	errUnsteady   = Refusal("not every replica of the two regions is live and caught up")
	errRolledBack = Refusal("the merge was rolled back, because a replica did not answer in time or a region changed")
)

// merger takes one merge through two-phase commit, with the journal as the
// coordinator's log:
//
//	open → prepareMerge → acceptMerge → verdict → commitMerge or rollbackMerge → close
//
// The first verdict in the journal stands, and nothing thaws the source or
// widens the target except on that verdict. So a timeout is safe even with the
// target unreachable, and a new leader goes on from the ledger alone.
type merger struct {
	*operation
	merge
	decided bool // a verdict is logged or on its way
}

// merge first brings the source to the target's nodes.
func (d *Driver) merge(source, target *Descriptor, finished func(error)) {
	m := &merger{operation: d.begin(stateMerging, finished, source.ID, target.ID)}
	m.moveTo(source, target.seats(), func() { m.openWhenSteady(source, target, d.env.Loop.Now().Add(steadyPatience)) })
}

// resumeMerge takes over from an earlier leader. Whatever that had not decided is aborted.
func (d *Driver) resumeMerge(open merge) {
	m := &merger{operation: d.begin(stateMerging, nil, open.source.ID, open.target.ID), merge: open}
	m.trace(trace.MergeResumed)
	m.decide(mergeAborted)
}

func (m *merger) trace(step trace.Kind) {
	m.driver.env.Logger.Debug(step.String(), "merge", m.id, "source", m.source.ID, "target", m.target.ID)
	m.driver.env.Trace.Emit(trace.Event{Kind: step, Region: uint64(m.source.ID), Merge: uint64(m.id)})
}

func (m *merger) openWhenSteady(source, target *Descriptor, deadline time.Time) {
	d := m.driver
	source, target = d.ledger().latest(source), d.ledger().latest(target)
	switch {
	case source == nil || target == nil || !source.adjoins(target):
		m.end(ErrInterrupted)
	case d.census.standingOf(source).steady && d.census.standingOf(target).steady:
		d.lastMerge++
		m.merge = merge{id: d.lastMerge, source: source, target: target}
		m.log(m.merge, func() {
			m.trace(trace.MergeOpened)
			m.after(d.placement.MergeTimeout, func() { m.decide(mergeAborted) })
			m.prepare()
		})
	case d.env.Loop.Now().After(deadline):
		m.end(errUnsteady)
	default:
		m.after(pollInterval/2, func() { m.openWhenSteady(source, target, deadline) })
	}
}

func (m *merger) prepare() {
	m.ask(m.source, prepareMerge{m.id, m.source.Epoch}, func(frozen *Descriptor) {
		m.ask(m.target, acceptMerge{m.id, m.target.Epoch, frozen}, func(*Descriptor) {
			m.prepared = frozen.Since
			m.decide(mergeCommitted)
		})
	})
}

// ask repeats a command of the first phase until it has an answer or there is a verdict.
func (m *merger) ask(region *Descriptor, c command, agreed func(*Descriptor)) {
	if m.decided {
		return
	}
	m.send(region, c, func(res result) {
		switch {
		case m.decided:
		case res.fate == done && len(res.regions) > 0:
			agreed(res.regions[0])
		case res.fate == refused:
			m.decide(mergeAborted)
		default:
			m.after(stepPause, func() { m.ask(region, c, agreed) })
		}
	})
}

// decide proposes a verdict, and acts on the one that the journal has.
func (m *merger) decide(verdict mergeStage) {
	if m.decided {
		return
	}
	m.decided, m.stage = true, verdict
	m.trace(trace.MergeVerdictProposed)
	m.log(m.merge, func() {
		if m.merge, _ = m.driver.ledger().merge(m.id); m.stage == mergeCommitted {
			m.commit()
		} else {
			m.rollBack()
		}
	})
}

func (m *merger) commit() {
	d := m.driver
	m.trace(trace.MergeCommitDecided)
	m.insist(m.target, commitMerge{m.id, m.source.ID, m.prepared}, func() {
		d.record(eventMerge, m.source.ID, m.target.ID)
		d.env.Logger.Info("merged two regions", "source", m.source.ID, "target", m.target.ID)
		d.env.Trace.Emit(trace.Event{Kind: trace.MergeCompleted, Region: uint64(m.source.ID)})
		d.router.forget(m.source.ID)
		if merged := d.ledger().latest(m.target); merged != nil {
			// A batch gives its pieces one watermark.
			d.shipper.shipNow(merged)
		}
		m.close(nil)
	})
}

// rollBack frees each side as soon as it has answered, whatever the other does.
func (m *merger) rollBack() {
	m.trace(trace.MergeAbortDecided)
	waiting := 2
	for _, side := range []*Descriptor{m.source, m.target} {
		m.insist(side, rollbackMerge{m.id, side.Epoch}, func() {
			m.disengage(side.ID)
			if side == m.source {
				m.driver.record(eventRollback, m.source.ID, m.target.ID)
				m.driver.env.Logger.Info("rolled back a merge", "source", m.source.ID, "target", m.target.ID)
				m.driver.env.Trace.Emit(trace.Event{Kind: trace.MergeRolledBack, Region: uint64(m.source.ID)})
				m.answer(errRolledBack)
			}
			if waiting--; waiting == 0 {
				m.close(errRolledBack)
			}
		})
	}
}

// insist repeats a command of the second phase for as long as it takes.
func (m *merger) insist(region *Descriptor, c command, then func()) {
	// A side that was freed under an earlier leader may have been merged away since.
	if region = m.driver.ledger().latest(region); region == nil {
		then()
		return
	}
	m.send(region, c, func(res result) {
		if res.fate == done {
			then()
		} else {
			m.after(stepPause, func() { m.insist(region, c, then) })
		}
	})
}

func (m *merger) close(outcome error) {
	m.stage = mergeClosed
	m.log(m.merge, func() { m.end(outcome) })
}
