package sequencer

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	// maxChange bounds the memory that one change takes in the tail, because a region gets a change in one message.
	maxChange = peer.MaxPayload - 64<<20
	// maxRetries bounds the requests with applications' own IDs that the journal remembers.
	maxRetries = 1 << 20
	// maxAlarms bounds the alarms that clients can raise, since they may name any member ID.
	maxAlarms = 1024
	// maxPrevKVBytes bounds the versions that are kept only as the prev_kv of the events at
	// a compaction point. The last change before a compaction is often a deletion of most
	// keys, and the compaction is then meant to free them.
	maxPrevKVBytes = 1 << 20
)

// decider turns tasks into records. It applies each record to its own clone of
// the journal's state at once, so the next decision sees it before it is
// committed. It reads no clock and does no I/O.
type decider struct {
	// state is the journal's state as it will be once every record so far is applied.
	state *journal.State
	// recent holds every decided write above the revision dropped. Laid over keys
	// that were fetched at that revision or a later one, it brings them up to date.
	recent  *mvcc.Tail
	dropped mvcc.Revision
	// latest remembers keys beyond that, without their values, and spares most writes to them a fetch.
	latest mvcc.RecentKeys

	// rand draws the IDs of leases and members.
	rand        *rand.Rand
	quota       int64
	minTTL      int64 // seconds
	maxLearners int
}

// dropRecent forgets the writes through a revision. No task may be decided afterwards that read below it.
func (d *decider) dropRecent(through mvcc.Revision) {
	if through > d.dropped {
		d.recent.Drop(mvcc.Span{}, through)
		d.dropped = through
	}
}

// keysOf estimates how many keys deciding a task will touch.
func (d *decider) keysOf(t *task) int {
	if t.keys != nil {
		return t.steps
	}
	l, _ := d.state.Leases.Get(t.lease)
	return l.Keys
}

// needsRefetch reports whether the fetcher skipped a read because the request was
// bound to fail, and the state has changed since so that it no longer is.
func (d *decider) needsRefetch(t *task) bool {
	if req, ok := t.Body.(*pb.CompactionRequest); ok {
		rev := mvcc.Revision(req.Revision)
		return t.readAt < rev && rev <= d.state.Revision
	}
	return t.denied && d.authorize(t) == nil
}

// decide appends the task's record to entry, unless it needs none. It reports
// whether the record changes the journal's Raft group.
func (d *decider) decide(t *task, wall time.Time, entry *wire.Writer) (changesGroup bool) {
	var rec journal.Record
	switch {
	case t.own != nil:
		var needed bool
		if rec, needed = t.own(d.state); !needed {
			return false
		}
	case d.isNew(t.ID):
		rec = d.answer(t, wall)
		rec.Request = t.ID
		rec.OldestPending = t.OldestPending
	default:
		return false
	}
	members := d.state.Members
	d.state.Apply(&rec)
	for i := range rec.Writes {
		d.recent.Add(&rec.Writes[i])
		d.latest.Note(&rec.Writes[i])
	}
	rec.Encode(entry)
	return !journal.SameGroup(members, d.state.Members)
}

// isNew reports whether a request is still to be decided. Nothing from a removed
// member is, because the deduplication table has forgotten what was decided for it.
func (d *decider) isNew(id journal.RequestID) bool {
	return d.state.Dedup.IsNew(id) && !slices.Contains(d.state.Removed, id.Member)
}

func refuse(err error) journal.Record { return journal.Record{Outcome: journal.Outcome{Err: err}} }

// answer makes the record of a new request. Only a request that is evaluated is
// remembered under the application's own ID. So an application can retry under
// that ID after a refusal for lack of room, or after it has logged in anew.
func (d *decider) answer(t *task, wall time.Time) journal.Record {
	if t.Retry != nil {
		if outcome, answered := d.checkRetry(t.Retry, wall); answered {
			return journal.Record{Outcome: outcome}
		}
	}
	if t.refusal != nil {
		return refuse(t.refusal)
	}
	if err := d.authorize(t); err != nil {
		return refuse(err)
	}
	rec := d.evaluate(t)
	if d.isTooLarge(rec.Writes) {
		rec = refuse(journal.ErrTooLarge)
	}
	rec.Retry = t.Retry
	rec.Outcome.Revision = d.state.Revision
	rec.Outcome.Changed = rec.Outcome.Changed || len(rec.Writes) > 0
	return rec
}

// checkRetry answers a request with an application's own ID if it must not be
// evaluated: it is a repeat, or its ID cannot be remembered.
func (d *decider) checkRetry(id *journal.Retry, wall time.Time) (o journal.Outcome, answered bool) {
	if outcome, found := d.state.Retries.Lookup(id); found {
		return outcome, true
	}
	var err error
	switch {
	case id.Created < wall.Add(-journal.DedupWindow).UnixMilli():
		err = journal.ErrRetryTooOld
	case id.Created > wall.Add(journal.MaxClockSkew).UnixMilli():
		err = journal.ErrRetryFromFuture
	case d.state.Retries.Len() >= maxRetries:
		err = journal.ErrTooManyRequests
	}
	return journal.Outcome{Err: err}, err != nil
}

// authorize checks the caller's rights in the very state that the request would
// change, so no write can slip in behind the revocation of a right.
func (d *decider) authorize(t *task) error {
	return d.state.Auth.Rights(t.Caller, d.state.Leases).Request(t.Body)
}

// isTooLarge reports whether writes exceed maxChange, or attach so many keys to a
// lease that its revocation would. That must be refused now, since an expiry cannot be.
func (d *decider) isTooLarge(writes []mvcc.Write) bool {
	var total, attached int64
	for i := range writes {
		w := &writes[i]
		total += w.Memory()
		if w.Lease != 0 && w.Lease != w.ReplacedLease {
			attached += mvcc.DeletionMemory(w.Key)
			if l, _ := d.state.Leases.Get(w.Lease); l.RevocationMemory+attached > maxChange {
				return true
			}
		}
	}
	return total > maxChange
}

// evaluate applies the rules of the request's kind. Those for leases are in
// leases.go, and those for members in members.go.
func (d *decider) evaluate(t *task) journal.Record {
	// These requests are served even while the CORRUPT alarm is raised.
	switch req := t.Body.(type) {
	case *pb.LeaseKeepAliveRequest:
		return renewLease(d.state, mvcc.LeaseID(req.ID))
	case *pb.AlarmRequest:
		return d.alarm(req)
	case *pb.InternalRaftRequest:
		return d.changeAuth(req)
	case *forwarder.EncodedLogin:
		return login(req)
	case *pb.Member:
		return publishMember(d.state, t.ID.Member, req)
	case *pb.MemberAddRequest:
		return addMember(d.state, req, t.storeURLs, d.maxLearners, d.rand)
	case *pb.MemberRemoveRequest:
		return removeMember(d.state, raftimpl.NodeID(req.ID))
	case *pb.MemberUpdateRequest:
		return updateMember(d.state, req, t.storeURLs)
	case *pb.MemberPromoteRequest:
		return promoteMember(d.state, raftimpl.NodeID(req.ID), t.caughtUp)
	}
	if d.state.Alarmed(pb.AlarmType_CORRUPT) {
		return refuse(journal.ErrCorrupt)
	}
	switch req := t.Body.(type) {
	case *pb.TxnRequest:
		return d.txn(t, req)
	case *pb.CompactionRequest:
		return d.compact(t, mvcc.Revision(req.Revision))
	case *pb.LeaseGrantRequest:
		if refusal, lacks := d.lacksSpace(t, 0); lacks {
			return refusal
		}
		return grantLease(d.state, req, d.minTTL, d.rand)
	default: // *pb.LeaseRevokeRequest
		return RevokeLease(d.state, t.lease)
	}
}

func (d *decider) txn(t *task, req *pb.TxnRequest) journal.Record {
	if size := putBytes(req, t.Compressed); size > 0 {
		if refusal, lacks := d.lacksSpace(t, size); lacks {
			return refusal
		}
	}
	keys := mvcc.Snapshot{
		Reader:    &mvcc.Overlay{Tail: d.recent, Base: t.keys, BaseAt: t.readAt},
		Revision:  d.state.Revision,
		Compacted: d.state.Compacted,
	}
	branches, writes, err := keys.Evaluate(req, t.Compressed, d.state.Leases.Exists)
	if errors.Is(err, wire.ErrMalformed) {
		// A compare has met a value that cannot be expanded, and an outcome can hold no such error.
		err = journal.ErrCorrupt
	}
	return journal.Record{Outcome: journal.Outcome{Err: err, Branches: branches}, Writes: writes}
}

// lacksSpace reports whether a request that would add size bytes must be refused, and
// returns the refusal. If the quota is the cause, that record also raises the NOSPACE alarm.
func (d *decider) lacksSpace(t *task, size int64) (refusal journal.Record, lacks bool) {
	refusal = refuse(journal.ErrNoSpace)
	if d.state.Alarmed(pb.AlarmType_NOSPACE) {
		return refusal, true
	}
	if d.quota <= 0 || d.state.Size()+size <= d.quota {
		return journal.Record{}, false
	}
	refusal.Effect = journal.SetAlarm{Alarm: journal.NoSpace(t.ID.Member), Raised: true}
	return refusal, true
}

func (d *decider) compact(t *task, rev mvcc.Revision) journal.Record {
	switch {
	case rev <= d.state.Compacted:
		return refuse(mvcc.ErrCompacted)
	case rev > d.state.Revision:
		return refuse(mvcc.ErrFutureRevision)
	}
	replacedAtRev := t.freed - t.freedBefore
	return journal.Record{Effect: journal.Compact{Revision: rev, Freed: t.freed, DropPrevKV: replacedAtRev > maxPrevKVBytes}}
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

func (d *decider) changeAuth(req *pb.InternalRaftRequest) journal.Record {
	change, err := d.state.Auth.Decide(req)
	if err != nil {
		return refuse(err)
	}
	return journal.Record{Effect: journal.ChangeAuth{Change: change}}
}

// login logs a simple token. It need not check that the user's password is still
// the same, because every member rejects a token that is older than the password.
func login(body *forwarder.EncodedLogin) journal.Record {
	r := wire.NewReader(body.Value)
	l := auth.DecodeLogin(r)
	if r.Finish() != nil {
		return refuse(auth.ErrInvalidChange)
	}
	return journal.Record{Effect: journal.Login{Login: l}}
}
