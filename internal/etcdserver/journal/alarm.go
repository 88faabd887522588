package journal

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Alarm is one of etcd's alarms.
type Alarm struct {
	Member raftimpl.NodeID
	Type   pb.AlarmType
}

// NoSpace returns the NOSPACE alarm of a node.
func NoSpace(node raftimpl.NodeID) Alarm { return Alarm{node, pb.AlarmType_NOSPACE} }

// SetAlarm raises or clears an alarm. An alarm that it raises no longer counts as a
// shortage, even if RaiseShortage raised it first, so it stays until somebody clears it.
type SetAlarm struct {
	Alarm
	Raised bool
}

func (e SetAlarm) apply(s *State) {
	if s.IsShortage(e.Alarm) {
		s.Shortages = slices.DeleteFunc(slices.Clone(s.Shortages), func(node raftimpl.NodeID) bool { return node == e.Member })
	}
	s.Alarms = slices.DeleteFunc(slices.Clone(s.Alarms), func(a Alarm) bool { return a == e.Alarm })
	if e.Raised {
		s.Alarms = append(s.Alarms, e.Alarm)
	}
}

func (e SetAlarm) encode(w *wire.Writer) {
	w.Byte(effectAlarm)
	w.Uint(uint64(e.Member))
	w.Int(int64(e.Type))
	w.Bool(e.Raised)
}

// RaiseShortage raises NOSPACE for a node that is short of room, and records that cause.
// The leader clears the alarm once the cluster can do without the node, or the node has
// room again.
type RaiseShortage struct{ Node raftimpl.NodeID }

func (e RaiseShortage) apply(s *State) {
	SetAlarm{NoSpace(e.Node), true}.apply(s)
	s.Shortages = append(slices.Clip(s.Shortages), e.Node)
}

func (e RaiseShortage) encode(w *wire.Writer) {
	w.Byte(effectShortage)
	w.Uint(uint64(e.Node))
}
