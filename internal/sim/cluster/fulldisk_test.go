package cluster

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

var (
	diskAmple = multiregion.Disk{}
	diskShort = multiregion.Disk{Space: raftimpl.SpaceShort, RefusesSnapshots: true}
)

// measure stands in for the space manager. The disk stays as it is through a restart.
func (n *simNode) measure(d multiregion.Disk) {
	n.disk, n.wasShort = d, n.wasShort || d.Space.IsShort()
	if n.run != nil {
		n.regions.Pause.Measured(d)
	}
}

// fillSome waits for format 2, since an alarm that is raised before may have to be disarmed.
func (w *world) fillSome() {
	if leader := w.leader(); leader == nil || leader.parts.Journal.View().Format < wire.Format2 {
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
func (req *write) grows() bool {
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
