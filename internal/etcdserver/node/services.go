package node

import (
	"context"

	"github.com/hmetcd/hmetcd/internal/etcdserver/admin"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/retention"
	"github.com/hmetcd/hmetcd/internal/etcdserver/service"
	"github.com/hmetcd/hmetcd/internal/etcdserver/watch"
	"github.com/hmetcd/hmetcd/internal/multiregion/regionnode"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Services is what any goroutine may call on a member.
type Services struct {
	KV           *service.KV
	Leases       *service.Leases
	Cluster      *service.Cluster
	Membership   *service.Membership
	Hashes       *service.Hashes
	CorruptCheck *service.CorruptCheck
	Auth         *service.Auth
	Health       *service.Health
	Watches      *watch.Hub
	// Replay is what Watches reads past events with.
	Replay watch.Replay
	Admin  *admin.Regions

	// These are for the work that a process adds: snapshots, and the care of its disk.
	Path     request.Path
	Holds    *retention.Holds
	Releaser *retention.Releaser
	// LocalKeysOf opens a view's keys on this node's own replicas.
	LocalKeysOf func(*journal.View) mvcc.Reader
}

func newServices(p *Platform, c Config, o *observer, regions *regionnode.Node, submitTo request.Forwarder) Services {
	j, electionTimeout, shortage := o.journal, p.Raft.ElectionTimeout, regions.Pause
	path := request.Path{Waiter: request.NewWaiter(p.Loop, c.Scheduler, electionTimeout), InFlight: new(request.InFlight), Leadership: o.leadership}
	path.Views = request.NewViews(path.Waiter, j.View, o.rounds)
	path.Authorizer = request.NewAuthorizer(path.Views, c.Tokens, &o.monitor, electionTimeout)
	path.Writer = request.NewWriter(path.Waiter, path.Authorizer, submitTo)
	keysOf := func(ctx context.Context, v *journal.View) mvcc.Reader {
		return regions.Reads.Reader(ctx, v.Ledger, v.Revision)
	}
	path.Reader = request.NewReader(path.Waiter, path.Views, path.Authorizer, keysOf)
	headers := service.NewHeaders(c.Cluster, o.leadership)

	s := Services{Path: path, LocalKeysOf: func(v *journal.View) mvcc.Reader { return regions.Reads.LocalReader(v.Ledger, v.Revision) }}
	s.KV = service.NewKV(path, headers, c.Reads, c.Writes)
	s.Leases = service.NewLeases(path, headers, service.NewLeaseClock(o.timers, p.Loop.Now, o.leadership, p.Network, electionTimeout))
	s.Cluster = service.NewCluster(path, headers, c.QuotaBytes, shortage.Serving)
	s.Membership = service.NewMembership(path, headers, service.MembershipConfig{
		Strict: c.StrictReconfig, Liveness: p.Host, TransferLeadership: j.Group().TransferLeadership, Removed: o.addresses.Removed, Logger: p.Logger,
	})
	s.Hashes = service.NewHashes(s.KV, path.Views, headers)
	s.CorruptCheck = service.NewCorruptCheck(s.Hashes, path.Waiter, service.CorruptCheckConfig{
		Self: p.Self, Network: p.Network, Scrub: regions.Scrubber.Scrub, Grace: request.DefaultTimeout(electionTimeout), Logger: p.Logger,
	})
	s.Auth = service.NewAuth(path, headers, service.AuthConfig{Passwords: c.Passwords, Tokens: c.Tokens, Wall: p.Loop.Wall, Logger: p.Logger})
	s.Health = service.NewHealth(s.Cluster, path.Waiter, s.LocalKeysOf)
	s.Replay = watch.Replay{Latest: func(ctx context.Context) (mvcc.Snapshot, *mvcc.ChangeIndex) {
		v := j.View()
		return mvcc.Snapshot{Reader: keysOf(ctx, v), Revision: v.Revision, Compacted: v.Compacted}, v.Index
	}}
	s.Watches = watch.NewHub(watch.Config{History: s.Replay, Header: headers.At})

	handler := admin.NewHandler(path.Waiter, p.Network, o.leader.Driver, func() map[raftimpl.NodeID]raftimpl.Index { return journalLag(j) })
	s.Admin = admin.NewRegions(path, p.Network, handler, c.Cluster, c.Lineage)
	s.Holds = retention.NewHolds(p.Loop, o.leader.AnnounceSafePoint)
	s.Releaser = retention.NewReleaser(path, s.Holds, p.Network, func() bool { return shortage.Serving().Err() != nil })
	return s
}

// journalLag returns, on the journal's leader, the committed entries that each member lacks.
func journalLag(j *journal.Journal) map[raftimpl.NodeID]raftimpl.Index {
	lag, committed := map[raftimpl.NodeID]raftimpl.Index{}, j.Group().CommitIndex()
	for _, m := range j.View().Members {
		lag[m.ID] = committed - min(committed, j.Group().Match(raftimpl.ReplicaID{Node: m.ID}))
	}
	return lag
}
