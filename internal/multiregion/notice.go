package multiregion

import (
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Notice is what the placement driver tells a node about the cluster. One goes
// with each Poll, on a channel of its own, which a node of format 1 ignores.
type Notice struct {
	Term raftimpl.Term
	// Format is the one that the journal has recorded.
	Format wire.Format
	// MayPause says that the driver knows the node to be short of space, and that the cluster can do without it.
	MayPause bool
	Outlook  Outlook
}

// Outlook is the state of the cluster, for a node that may be too far behind to
// know it. A node that is short of space judges by it whether it has room to catch up.
type Outlook struct {
	Share
	// Compacted and SafePoint are the journal's compaction point and GC safe point.
	Compacted, SafePoint mvcc.Revision
	// Pending is the memory of the changes that are on their way to the regions.
	Pending int64
	// Dispensable says that the node lacks room, and that none of its groups needs it for a quorum.
	Dispensable bool
	// Unheeded says that the driver is of format 1, and so does nothing about a
	// shortage. It is not sent: the node concludes it from polls that come without a notice.
	Unheeded bool
}

// Share is what a node would hold once it had caught up.
type Share struct {
	// Known is false unless the node lacks room and the driver knows the size of all its regions.
	Known       bool
	Bytes, Keys int64
}

// Encode returns the notice as a message.
func (n Notice) Encode() []byte {
	var w wire.Writer
	o := n.Outlook
	w.Uint(uint64(n.Term))
	w.Uint(uint64(n.Format))
	w.Bool(n.MayPause)
	w.Bool(o.Known)
	w.Int(o.Bytes)
	w.Int(o.Keys)
	o.Compacted.Encode(&w)
	o.SafePoint.Encode(&w)
	w.Int(o.Pending)
	w.Bool(o.Dispensable)
	return w
}

// DecodeNotice reads what Notice.Encode wrote. It ignores further fields, so that a later format can add some.
func DecodeNotice(payload []byte) (n Notice, ok bool) {
	r := wire.NewReader(payload)
	n = Notice{Term: raftimpl.Term(r.Uint()), Format: wire.Format(r.Uint()), MayPause: r.Bool()}
	n.Outlook = Outlook{
		Share:       Share{Known: r.Bool(), Bytes: r.Int(), Keys: r.Int()},
		Compacted:   mvcc.DecodeRevision(r),
		SafePoint:   mvcc.DecodeRevision(r),
		Pending:     r.Int(),
		Dispensable: r.Bool(),
	}
	return n, !r.Failed()
}

// Disk is what a node has concluded from measuring its own disk.
type Disk struct {
	// Space is never one of the paused states. Package pause decides those.
	Space raftimpl.Space
	// RefusesSnapshots says that snapshots of the regions which the node lacks would not fit.
	RefusesSnapshots bool
	// Allowance is the size below which the node takes a snapshot even so, because a quorum needs it.
	Allowance int64
}

// Holdings sums up the data of a node's replicas.
type Holdings struct {
	// Bytes and Keys count what the regions' last compactions left, and all that was written since.
	Bytes, Keys int64
	// Compacted is the highest compaction that any of the replicas has taken.
	Compacted mvcc.Revision
	// Any is false on a node that holds no region's data.
	Any bool
}
