package leader

import (
	"log/slog"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/sequencer"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// corruptionAlarm raises etcd's CORRUPT alarm when the placement driver cannot
// repair a region. Only an operator clears that alarm.
type corruptionAlarm struct {
	view   func() *journal.View
	submit func(sequencer.Decision)
	logger *slog.Logger
}

// Corrupt raises the alarm for a node, unless it is raised already.
func (c *corruptionAlarm) Corrupt(node raftimpl.NodeID) {
	alarm := journal.Alarm{Member: node, Type: pb.AlarmType_CORRUPT}
	if slices.Contains(c.view().Alarms, alarm) {
		return
	}
	c.logger.Error("a region has no replica that is known to be whole; raising the CORRUPT alarm. Restore the cluster from a snapshot", "node", node)
	c.submit(sequencer.Decision{Decide: func(s *journal.State) (journal.Record, bool) {
		return journal.Record{Effect: journal.SetAlarm{Alarm: alarm, Raised: true}}, !slices.Contains(s.Alarms, alarm)
	}})
}
