package sequencer

import (
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/trace"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// disarmGrace is how long NOSPACE stays off after it was disarmed. An operator who
// makes room and disarms at once may be quicker than the node's next look at its disk.
const disarmGrace = 300 * time.Millisecond

// shortageAlarms is what a sequencer remembers of the NOSPACE alarms that it raises for short nodes.
type shortageAlarms struct {
	// unmarked are the nodes that were seen to be short and alarmed in this term
	// under format 1, which cannot record the cause of an alarm.
	unmarked []raftimpl.NodeID
	// lastSeen is when NOSPACE was last seen to be raised.
	lastSeen time.Time
}

// OutOfSpace implements multiregion.Journal.
func (s *sequencer) OutOfSpace() bool { return s.Journal.View().Alarmed(pb.AlarmType_NOSPACE) }

// RaiseShortage implements multiregion.Journal.
func (s *sequencer) RaiseShortage(nodes []raftimpl.NodeID) {
	now, view := s.Env.Loop.Now(), s.Journal.View()
	for _, a := range view.Alarms {
		if view.Format < wire.Format2 && a == journal.NoSpace(a.Member) && s.Env.Host.Space(a.Member).IsShort() {
			s.shortage.remember(a.Member)
		}
	}
	if s.OutOfSpace() {
		s.shortage.lastSeen = now
	} else if now.Sub(s.shortage.lastSeen) < disarmGrace {
		return
	}
	for _, node := range nodes {
		if s.shortage.isToBeRaised(&view.Summary, node) {
			s.enqueue(&task{own: func(d *decider) (journal.Record, bool) { return s.raiseShortage(d, node) }})
		}
	}
}

// isToBeRaised is false where an operator or the quota has raised the node's alarm, which then stays theirs.
func (a *shortageAlarms) isToBeRaised(s *journal.Summary, node raftimpl.NodeID) bool {
	return !slices.Contains(s.Alarms, journal.NoSpace(node)) || s.Format >= wire.Format2 && slices.Contains(a.unmarked, node)
}

func (a *shortageAlarms) remember(node raftimpl.NodeID) {
	if !slices.Contains(a.unmarked, node) {
		a.unmarked = append(a.unmarked, node)
	}
}

func (a *shortageAlarms) forget(node raftimpl.NodeID) {
	a.unmarked = slices.DeleteFunc(a.unmarked, func(n raftimpl.NodeID) bool { return n == node })
}

func (s *sequencer) raiseShortage(d *decider, node raftimpl.NodeID) (journal.Record, bool) {
	if !s.shortage.isToBeRaised(&d.state.Summary, node) {
		return journal.Record{}, false
	}
	if !slices.Contains(d.state.Alarms, journal.NoSpace(node)) {
		s.Env.Logger.Warn("too few nodes have room to make a quorum; raising the NOSPACE alarm until enough do", "short-node", node)
		s.Env.Trace.Emit(trace.Event{Kind: trace.ShortageAlarmRaised})
	}
	if d.state.Format >= wire.Format2 {
		s.shortage.forget(node)
		return journal.Record{Effect: journal.RaiseShortage{Node: node}}, true
	}
	s.shortage.remember(node)
	return journal.Record{Effect: journal.SetAlarm{Alarm: journal.NoSpace(node), Raised: true}}, true
}

// ClearShortage implements multiregion.Journal.
func (s *sequencer) ClearShortage(except []raftimpl.NodeID) {
	for _, node := range slices.Concat(s.Journal.View().Shortages, s.shortage.unmarked) {
		if !slices.Contains(except, node) {
			s.enqueue(&task{own: func(d *decider) (journal.Record, bool) { return s.clearShortage(d, node) }})
		}
	}
}

func (s *sequencer) clearShortage(d *decider, node raftimpl.NodeID) (journal.Record, bool) {
	ours := slices.Contains(d.state.Shortages, node) || slices.Contains(s.shortage.unmarked, node)
	if s.shortage.forget(node); !ours || !slices.Contains(d.state.Alarms, journal.NoSpace(node)) {
		return journal.Record{}, false
	}
	s.Env.Logger.Info("a node's shortage no longer holds up the cluster; clearing its NOSPACE alarm", "node", node)
	s.Env.Trace.Emit(trace.Event{Kind: trace.ShortageAlarmCleared})
	return journal.Record{Effect: journal.SetAlarm{Alarm: journal.NoSpace(node)}}, true
}
