package leader

import (
	"log/slog"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/sequencer"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// disarmGrace is how long NOSPACE stays off after it was disarmed. An operator who
// makes room and disarms at once may be quicker than the node's next look at its disk.
const disarmGrace = 300 * time.Millisecond

// shortageAlarms raises NOSPACE for nodes that are short of disk or open files, when
// the placement driver finds no quorum without them, and clears it again. It never
// clears an alarm that an operator or the quota raised, so it must know each alarm's
// cause. From format 2 on the journal records that. Under format 1 it is kept here.
type shortageAlarms struct {
	view   func() *journal.View
	submit func(sequencer.Decision)
	nodes  Nodes
	now    func() time.Time
	logger *slog.Logger
	trace  trace.Tracer

	// unrecorded are the nodes whose alarm is taken to stand for a shortage, though the journal
	// does not say so: under format 1, this term raised it, or saw it while the node was short.
	unrecorded []raftimpl.NodeID
	// lastSeenRaised is when RaiseShortage last found NOSPACE raised.
	lastSeenRaised time.Time
}

// OutOfSpace reports whether NOSPACE is raised, for any cause.
func (a *shortageAlarms) OutOfSpace() bool { return a.view().Alarmed(pb.AlarmType_NOSPACE) }

// RaiseShortage raises NOSPACE for each of some short nodes, unless it is raised already.
func (a *shortageAlarms) RaiseShortage(nodes []raftimpl.NodeID) {
	now, view := a.now(), a.view()
	for _, alarm := range view.Alarms {
		if view.Format < wire.Format2 && alarm.Type == pb.AlarmType_NOSPACE && a.nodes.Space(alarm.Member).IsShort() {
			a.remember(alarm.Member)
		}
	}
	if a.OutOfSpace() {
		a.lastSeenRaised = now
	} else if now.Sub(a.lastSeenRaised) < disarmGrace {
		return
	}
	for _, node := range nodes {
		if a.needsRecord(&view.Summary, node) {
			a.submit(sequencer.Decision{Decide: func(s *journal.State) (journal.Record, bool) { return a.raise(s, node) }})
		}
	}
}

// needsRecord reports whether a short node has no alarm yet, or has one whose cause the journal
// can record by now. An alarm that an operator or the quota raised stays theirs.
func (a *shortageAlarms) needsRecord(s *journal.Summary, node raftimpl.NodeID) bool {
	if !slices.Contains(s.Alarms, journal.NoSpace(node)) {
		return true
	}
	return s.Format >= wire.Format2 && slices.Contains(a.unrecorded, node)
}

func (a *shortageAlarms) raise(s *journal.State, node raftimpl.NodeID) (journal.Record, bool) {
	if !a.needsRecord(&s.Summary, node) {
		return journal.Record{}, false
	}
	if !slices.Contains(s.Alarms, journal.NoSpace(node)) {
		a.logger.Warn("too few nodes have room to make a quorum; raising the NOSPACE alarm until enough do", "short-node", node)
		a.trace.Emit(trace.Event{Kind: trace.ShortageAlarmRaised})
	}
	if s.Format >= wire.Format2 {
		a.forget(node)
		return journal.Record{Effect: journal.RaiseShortage{Node: node}}, true
	}
	a.remember(node)
	return journal.Record{Effect: journal.SetAlarm{Alarm: journal.NoSpace(node), Raised: true}}, true
}

// ClearShortage clears the alarms that stand for a shortage, except those of some nodes.
func (a *shortageAlarms) ClearShortage(except []raftimpl.NodeID) {
	for _, node := range slices.Concat(a.view().Shortages, a.unrecorded) {
		if !slices.Contains(except, node) {
			a.submit(sequencer.Decision{Decide: func(s *journal.State) (journal.Record, bool) { return a.clear(s, node) }})
		}
	}
}

func (a *shortageAlarms) clear(s *journal.State, node raftimpl.NodeID) (journal.Record, bool) {
	forShortage := slices.Contains(s.Shortages, node) || slices.Contains(a.unrecorded, node)
	a.forget(node)
	if !forShortage || !slices.Contains(s.Alarms, journal.NoSpace(node)) {
		return journal.Record{}, false
	}
	a.logger.Info("a node's shortage no longer holds up the cluster; clearing its NOSPACE alarm", "node", node)
	a.trace.Emit(trace.Event{Kind: trace.ShortageAlarmCleared})
	return journal.Record{Effect: journal.SetAlarm{Alarm: journal.NoSpace(node)}}, true
}

func (a *shortageAlarms) remember(node raftimpl.NodeID) {
	if !slices.Contains(a.unrecorded, node) {
		a.unrecorded = append(a.unrecorded, node)
	}
}

func (a *shortageAlarms) forget(node raftimpl.NodeID) {
	a.unrecorded = slices.DeleteFunc(a.unrecorded, func(n raftimpl.NodeID) bool { return n == node })
}
