package node

import (
	"log/slog"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/leader"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/etcdserver/peers"
	"github.com/hmetcd/hmetcd/internal/etcdserver/readindex"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/watch"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// observer is the member's journal.Observer. It passes what the journal has applied on
// to the parts that follow it, in an order that clients can rely on. It lives on the loop.
type observer struct {
	self  raftimpl.NodeID
	loop  loop.Loop
	log   *slog.Logger
	trace trace.Tracer

	journal    *journal.Journal
	counters   Counters
	timers     *lease.Timers
	logins     logins
	monitor    auth.Monitor
	watches    *watch.Hub
	addresses  *peers.AddressBook
	leadership *request.Leadership
	leader     *leader.Supervisor
	forwarder  *forwarder.Forwarder
	rounds     *readindex.Batcher
}

// Applied implements journal.Observer.
func (o *observer) Applied(v *journal.View, records []journal.Record) {
	// changes are those that the watchers have yet to be given.
	var changes []mvcc.Change
	for i := range records {
		rec := &records[i]
		o.counters.noteRecord(rec)
		if len(rec.Writes) > 0 {
			if changes == nil {
				changes = make([]mvcc.Change, 0, len(records)-i)
			}
			changes = append(changes, mvcc.Change{Revision: rec.Writes[0].Modified, Writes: rec.Writes})
		}
		switch e := rec.Effect.(type) {
		case journal.Renew:
			o.timers.Sync(o.loop.Now(), v.Leases, e.Lease)
		case journal.Revoke:
			o.timers.Sync(o.loop.Now(), v.Leases, e.Lease)
		case journal.Login:
			o.logins.note(e.Login)
		case journal.ChangeAuth:
			// A watcher that loses its permission gets the writes before this record, and none after it.
			o.watches.Publish(changes)
			o.monitor.Apply(e.Change)
			changes = nil
		case journal.Compact:
			o.watches.Publish(changes)
			o.watches.Compact(e.Revision)
			changes = nil
		}
	}
	// Watchers come before the forwarder, which answers the writes. So a watch
	// that is created after a write's response starts after that write.
	o.watches.Publish(changes)
	o.addresses.Applied(v)
	o.leader.Applied()
	o.forwarder.Applied(v, records)
	o.wakeReads()
}

// Loaded implements journal.Observer.
func (o *observer) Loaded(v *journal.View) {
	o.addresses.Applied(v)
	o.timers.Reset(o.loop.Now(), v.Leases)
	// Permissions are checked before watchers can read what the snapshot brought.
	o.monitor.Load(v.Auth)
	o.watches.Reset(v.Revision, v.Compacted)
	o.forwarder.Loaded(v, &o.journal.State().Dedup)
	o.wakeReads()
}

// StatusChanged implements journal.Observer.
func (o *observer) StatusChanged(s host.Status) {
	if previous := o.leadership.Set(s.Leader, s.Term); s.Leader != previous {
		if s.Leader != 0 {
			o.counters.LeaderChanges++
		}
		o.log.Info("the journal's leader changed", "leader", s.Leader, "term", s.Term)
		o.trace.Emit(trace.Event{Kind: trace.LeaderChanged})
	}
	o.advanceLeaseClock()
	o.leader.StatusChanged(s)
	o.forwarder.SetLeader(s.Term, s.Leader)
	o.wakeReads()
}

func (o *observer) wakeReads() {
	view, status := o.journal.View(), o.journal.Group().Status()
	leadsAlone := len(view.Members) == 1 && status.Leader == o.self && view.Applied.Term == status.Term
	o.rounds.Applied(view.Applied.Index, leadsAlone)
}

// advanceLeaseClock lets leases run for as long as this member has heard from a leader.
func (o *observer) advanceLeaseClock() {
	group := o.journal.Group()
	status := group.Status()
	o.timers.Observe(o.loop.Now(), status.Term, status.Leader != 0, group.Contact())
}
