package sequencer

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Corrupt implements multiregion.Journal.
func (s *sequencer) Corrupt(node raftimpl.NodeID) {
	alarm := journal.Alarm{Member: node, Type: pb.AlarmType_CORRUPT}
	if slices.Contains(s.Journal.View().Alarms, alarm) {
		return
	}
	s.Env.Logger.Error("a region has no replica that is known to be whole; raising the CORRUPT alarm. Restore the cluster from a snapshot", "node", node)
	s.enqueue(&task{own: func(d *decider) (journal.Record, bool) {
		return journal.Record{Effect: journal.SetAlarm{Alarm: alarm, Raised: true}}, !slices.Contains(d.state.Alarms, alarm)
	}})
}

// HandOver implements multiregion.Journal.
func (s *sequencer) HandOver(to raftimpl.NodeID) { s.Journal.Group().TransferLeadership(to) }
