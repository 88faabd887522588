package cluster

import (
	"bytes"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// model takes from the journal only the order of the requests. It works out
// for itself what each must do, and holds the journal's records to that.
type model struct {
	keyspace
	w       *world
	leases  map[mvcc.LeaseID]modelLease
	members []journal.Member
	noSpace []raftimpl.NodeID
	// sent are the requests that no record has decided yet.
	sent map[journal.RequestID]*write

	records [][]byte
	// milestones has the state after each entry that ended some member's batch.
	milestones map[raftimpl.Index]milestone
}

type modelLease struct {
	ttl     int64
	renewed time.Time
}

type milestone struct {
	records  int
	revision mvcc.Revision
}

func newModel(w *world) *model {
	return &model{
		keyspace: keyspace{
			revision: mvcc.FirstRevision, compacted: mvcc.NeverCompacted,
			versions: map[string][]mvcc.KeyValue{}, changes: map[mvcc.Revision][]mvcc.KeyValue{},
		},
		w: w, leases: map[mvcc.LeaseID]modelLease{}, sent: map[journal.RequestID]*write{},
		milestones: map[raftimpl.Index]milestone{multiregion.Origin.Index: {0, mvcc.FirstRevision}},
	}
}

// journalTap shows the model what one member's journal does, before the member acts on it.
type journalTap struct {
	journal.Observer
	model *model
	self  raftimpl.NodeID
	at    milestone
}

func (tap *journalTap) Loaded(v *journal.View) {
	tap.at = tap.model.milestones[v.Applied.Index]
	tap.checkView(v)
	tap.Observer.Loaded(v)
}

func (tap *journalTap) Applied(v *journal.View, records []journal.Record) {
	m := tap.model
	for i := range records {
		var encoded wire.Writer
		if records[i].Encode(&encoded); tap.at.records == len(m.records) {
			m.records = append(m.records, encoded)
			m.take(&records[i])
		} else if !bytes.Equal(encoded, m.records[tap.at.records]) {
			m.w.fatalf("two members differ on record %d", tap.at.records)
		}
		if e, ok := records[i].Effect.(journal.RemoveMember); ok && e.ID != tap.self {
			m.w.acknowledgeRemoval(m.w.node(e.ID))
		}
		if tap.at.records++; len(records[i].Writes) > 0 {
			tap.at.revision++
		}
	}
	m.milestones[v.Applied.Index] = tap.at
	tap.checkView(v)
	tap.Observer.Applied(v, records)
}

func (tap *journalTap) checkView(v *journal.View) {
	if v.Revision != tap.at.revision {
		tap.model.w.fatalf("a member has revision %d after entry %d, not %d", v.Revision, v.Applied.Index, tap.at.revision)
	}
}

func (m *model) take(rec *journal.Record) {
	if rec.Request != (journal.RequestID{}) {
		m.takeAnswer(rec)
	}
	switch e := rec.Effect.(type) {
	case journal.Revoke:
		if rec.Request == (journal.RequestID{}) {
			m.expire(e.Lease)
		}
	case journal.Member:
		m.takeMember(e)
	case journal.RemoveMember:
		m.takeRemoval(e.ID)
	case journal.SetAlarm:
		if !m.takeAlarm(e.Alarm, e.Raised, rec.Request != journal.RequestID{}) && !m.w.mayBeCorrupt {
			m.w.fatalf("an alarm was raised: %+v", e)
		}
	case journal.RaiseShortage:
		m.takeAlarm(journal.Alarm{Member: e.Node, Type: pb.AlarmType_NOSPACE}, true, false)
	case journal.AdvanceSafePoint:
		m.w.reached["safe point moved"]++
	}
	var got []mvcc.KeyValue
	for _, written := range rec.Writes {
		got = append(got, written.KeyValue)
	}
	if want := m.endChange(); !sameVersions(got, want) {
		m.w.fatalf("the journal wrote %s\nand the model %s", showVersions(got), showVersions(want))
	}
}

func (m *model) takeAnswer(rec *journal.Record) {
	req, got := m.sent[rec.Request], rec.Outcome
	delete(m.sent, rec.Request)
	switch {
	case req == nil:
		m.w.fatalf("request %v was decided twice, or never sent", rec.Request)
	case errors.Is(got.Err, journal.ErrTooManyRequests):
		return
	case errors.Is(got.Err, journal.ErrRetryTooOld) && m.w.sim.Now().Sub(req.retry.Created) > journal.DedupWindow:
		return
	case m.w.clocksWereSet && (errors.Is(got.Err, journal.ErrRetryTooOld) || errors.Is(got.Err, journal.ErrRetryFromFuture)):
		return
	case changesMembers(req):
		// The refusals are tested apart. Here it counts what becomes of the regions.
		req.against, req.err = m.revision, got.Err
	case req.against != 0:
		m.w.reached["retry answered from the deduplication table"]++
	default:
		req.against = m.revision
		req.err = m.evaluate(req)
		req.after = m.revision + mvcc.Revision(min(len(m.changes[m.revision+1]), 1))
	}
	if !errors.Is(got.Err, req.err) || got.Revision != req.against {
		m.w.fatalf("%v ended with %v at revision %d, and in the model with %v at %d", req.body, got.Err, got.Revision, req.err, req.against)
	}
}

func (m *model) hasLease(id mvcc.LeaseID) bool { return m.leases[id].ttl != 0 }

func (m *model) evaluate(req *write) (err error) {
	if len(m.noSpace) > 0 && req.grows() {
		m.w.reached["write refused for space"]++
		return journal.ErrNoSpace
	}
	now := m.w.sim.Now()
	switch body := req.body.(type) {
	case *pb.TxnRequest:
		req.response, err = m.txn(body, m.hasLease)
	case *pb.CompactionRequest:
		if mvcc.Revision(body.Revision) <= m.compacted {
			return mvcc.ErrCompacted
		}
		m.compacted = mvcc.Revision(body.Revision)
		m.w.reached["compaction"]++
	case *pb.LeaseGrantRequest:
		if m.hasLease(mvcc.LeaseID(body.ID)) {
			return journal.ErrLeaseExists
		}
		m.leases[mvcc.LeaseID(body.ID)], req.ttl = modelLease{body.TTL, now}, body.TTL
	case *pb.LeaseKeepAliveRequest:
		if req.ttl = m.leases[mvcc.LeaseID(body.ID)].ttl; req.ttl != 0 {
			m.leases[mvcc.LeaseID(body.ID)] = modelLease{req.ttl, now}
		}
	case *pb.LeaseRevokeRequest:
		if !m.hasLease(mvcc.LeaseID(body.ID)) {
			return mvcc.ErrLeaseNotFound
		}
		m.revoke(mvcc.LeaseID(body.ID))
	}
	return err
}

func (m *model) expire(id mvcc.LeaseID) {
	l := m.leases[id]
	if lasted := m.w.sim.Now().Sub(l.renewed); l.ttl == 0 || lasted < time.Duration(l.ttl)*time.Second {
		m.w.fatalf("lease %d, of %d seconds, ended after %v", id, l.ttl, lasted)
	}
	m.w.reached["lease expired"]++
	m.revoke(id)
}

func (m *model) revoke(id mvcc.LeaseID) {
	delete(m.leases, id)
	for _, kv := range m.scan(mvcc.Span{}, m.revision) {
		if kv.Lease == id {
			m.write(mvcc.KeyValue{Key: kv.Key})
		}
	}
}
