package etcdserver

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/etcdserver/journal"
	"github.com/hmetcd/hmetcd/multiregion"
	"github.com/hmetcd/hmetcd/mvcc"
	"github.com/hmetcd/hmetcd/raftimpl"
	"github.com/hmetcd/hmetcd/raftimpl/wire"
)

const (
	logPausing      = "this node is pausing until it has room: it takes no data and serves no clients, and the others go on without it"
	logAlarmRaised  = "too few nodes have room to make a quorum; raising the NOSPACE alarm until enough do"
	logAlarmCleared = "a node's shortage no longer holds up the cluster; clearing its NOSPACE alarm"
)

var (
	diskAmple = multiregion.Disk{}
	diskShort = multiregion.Disk{Space: raftimpl.SpaceShort, RefusesSnapshots: true}
)

// measure stands in for the steward. The disk stays as it is through a restart.
func (n *simNode) measure(d multiregion.Disk) {
	n.disk, n.wasShort = d, n.wasShort || d.Space.IsShort()
	if n.run != nil {
		n.regions.Shortage().Measured(d)
	}
}

// fillSome waits for format 2, since an alarm that is raised before may have to be disarmed.
func (w *world) fillSome() {
	if leader := w.leader(); leader == nil || leader.core.journal.View().Format < wire.Format2 {
		return
	}
	n := pick(w.rand, w.nodes...)
	n.measure(pick(w.rand, diskShort, diskShort, multiregion.Disk{Space: raftimpl.SpaceReturning}))
	w.note(n, "short disk")
	w.sim.After(w.outage()+w.outage(), func() { n.measure(diskAmple) })
}

// takeAlarm follows the NOSPACE alarms, and reports whether the effect was about one.
func (m *model) takeAlarm(a journal.Alarm, raised, asked bool) bool {
	if a.Type != pb.AlarmType_NOSPACE {
		return false
	}
	if raised && !asked && !m.w.node(a.Member).wasShort {
		m.w.fatalf("NOSPACE was raised for node %v, which has always had room", a.Member)
	}
	if m.noSpace = slices.DeleteFunc(m.noSpace, func(id raftimpl.NodeID) bool { return id == a.Member }); raised {
		m.noSpace = append(m.noSpace, a.Member)
	}
	return true
}

// grows reports whether NOSPACE refuses the request.
func (req *request) grows() bool {
	if txn, ok := req.body.(*pb.TxnRequest); ok {
		for op := range mvcc.Operations(txn) {
			if op.GetRequestPut() != nil {
				return true
			}
		}
	}
	_, grants := req.body.(*pb.LeaseGrantRequest)
	return grants
}
