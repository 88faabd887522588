package multiregion

import (
	"math"

	"github.com/hmetcd/hmetcd/internal/trace"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// A tombstone is the lowest serial that a region may still have on this node.
// Without it a stale message would revive a replica that has forgotten its
// vote and its log.
const (
	tombstonePrefix = "t"
	// never is the tombstone of a region that was merged away.
	never raftimpl.Serial = math.MaxUint64
)

// obituary is the records that remove a replica and leave a tombstone.
func obituary(id RegionID, tombstone raftimpl.Serial) []mvcc.Record {
	return []mvcc.Record{{Name: id.recordName()}, tombstoneRecord(id, tombstone)}
}

func tombstoneRecord(id RegionID, tombstone raftimpl.Serial) mvcc.Record {
	var w wire.Writer
	w.Uint(uint64(id))
	w.Uint(uint64(tombstone))
	return mvcc.Record{Name: mvcc.NumberedName(tombstonePrefix, uint64(id)), Value: w}
}

// destroy removes a replica and its data, unless it is busy. Whoever asks, asks again.
func (n *Node) destroy(r *replica, tombstone raftimpl.Serial, then func()) {
	if r.busy {
		return
	}
	r.stop()
	var ticket engine.Ticket
	n.env.FlushTracker.Run("removing a replica", func() (err error) {
		ticket, err = n.env.Store.SetRecords(obituary(r.id, tombstone)...)
		return err
	}, func() {
		n.remove(r, tombstone)
		n.env.Logger.Debug("removed a replica", "region", r.id, "serial", r.serial)
		n.env.Trace.Emit(trace.Event{Kind: trace.ReplicaRemoved, Region: uint64(r.id)})
		n.env.FlushTracker.AfterFlush(ticket, func() {
			n.release(r, tombstone)
			n.erase(r.state)
		})
		then()
	})
}

// startOver gives up a replica's state, and keeps its log and vote, so that
// its leader sends a snapshot. It is for a target whose source is gone.
func (n *Node) startOver(r *replica) {
	n.env.Logger.Info("a merge's source is gone from this node; its target needs a snapshot", "region", r.id)
	n.env.Trace.Emit(trace.Event{Kind: trace.ReplicaLostSource, Region: uint64(r.id)})
	n.destroy(r, r.serial, func() { n.start(r.id, r.serial, nil) })
}

// remove takes a stopped replica, whose obituary is written, out of sight.
func (n *Node) remove(r *replica, tombstone raftimpl.Serial) {
	n.withdraw(r)
	n.forget(r, tombstone)
}

func (n *Node) forget(r *replica, tombstone raftimpl.Serial) {
	delete(n.replicas, r.id)
	n.tombstones[r.id] = tombstone
	n.reporter.note(r.id)
}

// release frees what a removed replica held, once its obituary is flushed.
// Until then a restart would bring it back, and need its log.
func (n *Node) release(r *replica, tombstone raftimpl.Serial) {
	r.releaseSafePoint()
	if r.serial < tombstone {
		n.env.Host.DropLog(wal.LogID{Group: raftimpl.GroupID(r.id), Serial: r.serial})
	}
}

// erase frees the data of a state, which may be nil, that no flushed record names.
func (n *Node) erase(s *state) {
	if s != nil {
		for _, p := range s.pieces {
			n.env.FlushTracker.Erase(p.StoredSpan, false)
		}
	}
}
