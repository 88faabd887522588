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

// Alarmed reports whether any member has an alarm of this type.
func (s *Summary) Alarmed(t pb.AlarmType) bool {
	return slices.ContainsFunc(s.Alarms, func(a Alarm) bool { return a.Type == t })
}

// IsShortage reports whether an alarm is one that clears by itself, because it stands for a node's lack of room.
func (s *Summary) IsShortage(a Alarm) bool {
	return a.Type == pb.AlarmType_NOSPACE && slices.Contains(s.Shortages, a.Member)
}

// SetAlarm raises or clears an alarm. One that it raises stays until it is cleared, even if a shortage raised it first.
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

// RaiseShortage raises NOSPACE for a node that lacks room. The leader clears it when that no longer matters.
type RaiseShortage struct{ Node raftimpl.NodeID }

func (e RaiseShortage) apply(s *State) {
	SetAlarm{NoSpace(e.Node), true}.apply(s)
	s.Shortages = append(slices.Clip(s.Shortages), e.Node)
}

func (e RaiseShortage) encode(w *wire.Writer) {
	w.Byte(effectShortage)
	w.Uint(uint64(e.Node))
}
