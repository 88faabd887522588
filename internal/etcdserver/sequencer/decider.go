package sequencer

import (
	"math/rand/v2"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	maxAlarms = 1024
	// maxChange is the tail memory of the largest change. Its region gets it in one message.
	maxChange = peer.MaxPayload - 64<<20
)

// decider turns tasks into records. It has no clock and does no I/O.
type decider struct {
	// state is the journal's, as it will be once every record so far is applied.
	state *journal.State
	// recent has every write above forgotten, so it brings a fetch up to date.
	recent    *mvcc.Tail
	forgotten mvcc.Revision

	rand        *rand.Rand
	quota       int64
	minTTL      int64 // seconds
	maxLearners int
}

func (d *decider) forget(through mvcc.Revision) {
	if through > d.forgotten {
		d.recent.Drop(mvcc.Span{}, through)
		d.forgotten = through
	}
}

// keysOf estimates the work of deciding a task.
func (d *decider) keysOf(t *task) int {
	if t.keys != nil {
		return t.steps
	}
	l, _ := d.state.Leases.Get(t.lease)
	return l.Keys
}

// decide appends the task's record to entry, unless it needs none. It reports
// whether the record changes the journal's Raft group.
func (d *decider) decide(t *task, wall time.Time, entry *wire.Writer) (regroups bool) {
	var rec journal.Record
	var needed bool
	if t.own != nil {
		rec, needed = t.own(d)
	} else if needed = d.isNew(t.id); needed {
		rec = d.answer(t, wall)
		rec.Request, rec.Settled = t.id, t.settled
	}
	if !needed {
		return false
	}
	members := d.state.Members
	d.state.Apply(&rec)
	for i := range rec.Writes {
		d.recent.Add(&rec.Writes[i])
	}
	rec.Encode(entry)
	return !journal.SameGroup(members, d.state.Members)
}

// isNew is false for all that a removed member sent, since the history has forgotten what was decided for it.
func (d *decider) isNew(id journal.RequestID) bool {
	return d.state.History.IsNew(id) && !slices.Contains(d.state.Removed, id.Member)
}

func refuse(err error) journal.Record { return journal.Record{Outcome: journal.Outcome{Err: err}} }

func (d *decider) answer(t *task, wall time.Time) journal.Record {
	if t.retry != nil {
		if outcome, settled := d.checkRetry(t.retry, wall); settled {
			return journal.Record{Outcome: outcome}
		}
	}
	// A refusal for lack of room is not remembered, so that a retry can succeed.
	if t.refusal != nil {
		return refuse(t.refusal)
	}
	// Nor is a denial, after which a client may log in anew.
	if err := d.denial(t); err != nil {
		return refuse(err)
	}
	rec := d.evaluate(t)
	if d.isTooLarge(rec.Writes) {
		rec = refuse(journal.ErrTooLarge)
	}
	rec.Retry, rec.Outcome.Revision = t.retry, d.state.Revision
	rec.Outcome.Changed = rec.Outcome.Changed || len(rec.Writes) > 0
	return rec
}

// isTooLarge also holds for a put to a lease whose revocation would be too
// large, since an expiry cannot be refused.
func (d *decider) isTooLarge(writes []mvcc.Write) bool {
	var total, attached int64
	for i := range writes {
		w := &writes[i]
		total += w.Memory()
		if w.Lease != 0 && w.Lease != w.ReplacedLease {
			attached += mvcc.DeletionMemory(w.Key)
			if l, _ := d.state.Leases.Get(w.Lease); l.Revocation+attached > maxChange {
				return true
			}
		}
	}
	return total > maxChange
}

func (d *decider) evaluate(t *task) journal.Record {
	switch req := t.body.(type) {
	case *pb.LeaseKeepAliveRequest:
		return d.renew(mvcc.LeaseID(req.ID))
	case *pb.AlarmRequest:
		return d.alarm(req)
	case *pb.InternalRaftRequest:
		return d.changeAuth(req)
	case *loginBody:
		return login(req)
	case *pb.Member:
		return d.publish(t.id.Member, req)
	case *pb.MemberAddRequest:
		return d.addMember(req, t.storeURLs)
	case *pb.MemberRemoveRequest:
		return d.removeMember(raftimpl.NodeID(req.ID))
	case *pb.MemberUpdateRequest:
		return d.updateMember(req, t.storeURLs)
	case *pb.MemberPromoteRequest:
		return d.promote(raftimpl.NodeID(req.ID), t.caughtUp)
	}
	if d.state.Alarmed(pb.AlarmType_CORRUPT) {
		return refuse(journal.ErrCorrupt)
	}
	switch req := t.body.(type) {
	case *pb.TxnRequest:
		return d.txn(t, req)
	case *pb.CompactionRequest:
		return d.compact(mvcc.Revision(req.Revision), t)
	case *pb.LeaseGrantRequest:
		return d.grant(t, req)
	default:
		return d.revoke(t.lease)
	}
}

// lacksSpace refuses a request that would add size bytes, and raises the alarm if the quota is the cause.
func (d *decider) lacksSpace(t *task, size int64) (journal.Record, bool) {
	rec := refuse(journal.ErrNoSpace)
	if d.state.Alarmed(pb.AlarmType_NOSPACE) {
		return rec, true
	}
	if d.quota <= 0 || d.state.Size()+size <= d.quota {
		return journal.Record{}, false
	}
	rec.Effect = journal.SetAlarm{Alarm: journal.NoSpace(t.id.Member), Raised: true}
	return rec, true
}

// putBytes is the most that a Txn can put, whichever branches it takes.
func putBytes(txn *pb.TxnRequest) (most int64) {
	for _, ops := range [][]*pb.RequestOp{txn.GetSuccess(), txn.GetFailure()} {
		var size int64
		for _, op := range ops {
			put := op.GetRequestPut()
			size += int64(len(put.GetKey())+len(put.GetValue())) + putBytes(op.GetRequestTxn())
		}
		most = max(most, size)
	}
	return most
}

func (d *decider) txn(t *task, req *pb.TxnRequest) journal.Record {
	if size := putBytes(req); size > 0 {
		if rec, lacks := d.lacksSpace(t, size); lacks {
			return rec
		}
	}
	keys := mvcc.Snapshot{
		Reader:    &mvcc.Overlay{Tail: d.recent, Base: t.keys, BaseAt: t.at},
		Revision:  d.state.Revision,
		Compacted: d.state.Compacted,
	}
	branches, writes, err := keys.Evaluate(req, d.state.Leases.Exists)
	return journal.Record{Outcome: journal.Outcome{Err: err, Branches: branches}, Writes: writes}
}

func (d *decider) compact(rev mvcc.Revision, t *task) journal.Record {
	switch {
	case rev <= d.state.Compacted:
		return refuse(mvcc.ErrCompacted)
	case rev > d.state.Revision:
		return refuse(mvcc.ErrFutureRevision)
	}
	return journal.Record{Effect: journal.Compact{Revision: rev, Freed: t.freed, Bulky: t.freed-t.freedBelow > bulkyBytes}}
}

func (d *decider) grant(t *task, req *pb.LeaseGrantRequest) journal.Record {
	if rec, lacks := d.lacksSpace(t, 0); lacks {
		return rec
	}
	id := mvcc.LeaseID(req.ID)
	switch {
	case req.TTL > lease.MaxTTL:
		return refuse(journal.ErrLeaseTTLTooLarge)
	case d.state.Leases.Exists(id):
		return refuse(journal.ErrLeaseExists)
	}
	for id == 0 || d.state.Leases.Exists(id) {
		id = mvcc.LeaseID(d.rand.Int64())
	}
	return renewal(id, max(req.TTL, d.minTTL))
}

func (d *decider) renew(id mvcc.LeaseID) journal.Record {
	if l, found := d.state.Leases.Get(id); found {
		return renewal(id, l.TTL)
	}
	return journal.Record{Outcome: journal.Outcome{Lease: id}}
}

func renewal(id mvcc.LeaseID, ttl int64) journal.Record {
	return journal.Record{Outcome: journal.Outcome{Lease: id, TTL: ttl}, Effect: journal.Renew{Lease: id, TTL: ttl}}
}

func (d *decider) revoke(id mvcc.LeaseID) journal.Record {
	l, found := d.state.Leases.Get(id)
	if !found {
		return refuse(mvcc.ErrLeaseNotFound)
	}
	rec := journal.Record{Writes: make([]mvcc.Write, 0, l.Keys), Effect: journal.Revoke{Lease: id}}
	for k := range d.state.Leases.Keys(id) {
		rec.Writes = append(rec.Writes, mvcc.Deletion(k.Key, k.Size, id, d.state.Revision+1))
	}
	return rec
}

func (d *decider) alarm(req *pb.AlarmRequest) journal.Record {
	alarm := journal.Alarm{Member: raftimpl.NodeID(req.MemberID), Type: req.Alarm}
	raise := req.Action == pb.AlarmRequest_ACTIVATE
	changed := slices.Contains(d.state.Alarms, alarm) != raise
	if changed && raise && len(d.state.Alarms) >= maxAlarms {
		return refuse(journal.ErrTooManyRequests)
	}
	return journal.Record{Outcome: journal.Outcome{Changed: changed}, Effect: journal.SetAlarm{Alarm: alarm, Raised: raise}}
}
