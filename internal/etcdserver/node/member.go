package node

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/leader"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/etcdserver/peers"
	"github.com/hmetcd/hmetcd/internal/etcdserver/readindex"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/sequencer"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/multiregion/regionnode"
	"github.com/hmetcd/hmetcd/internal/multiregion/shipper"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const leaseClockTick = 2 * loop.Grain

// Config is a member's settings.
type Config struct {
	Cluster, Lineage uint64
	// Boot numbers this run of the member.
	Boot    journal.Boot
	Journal JournalConfig
	// Peers are the members that this one was told of when it joined. The list is empty for a founder.
	Peers []multiregion.Address
	// NodesChanged is told on the loop of the cluster's nodes, whenever they may have changed.
	NodesChanged func([]multiregion.Address)

	// QuotaBytes limits the logical size of the keys' history, if it is positive.
	QuotaBytes     int64
	MaxLearners    int
	StrictReconfig bool
	Placement      plan.Policy
	// ScrubInterval is zero for the usual one.
	ScrubInterval time.Duration
	Tokens        *auth.Tokens
	Passwords     *auth.Passwords

	// Scheduler blocks the callers of the services.
	Scheduler request.Scheduler
	// Reads and Writes time the calls of the KV service.
	Reads, Writes prometheus.Observer
	Taps          Taps
}

// Taps let a test see what passes between a member's parts. Each may be nil.
type Taps struct {
	// Observer wraps what the member does about the journal's changes.
	Observer func(journal.Observer) journal.Observer
	// Forwarder wraps the forwarder, through which all the member's writes go.
	Forwarder func(request.Forwarder) request.Forwarder
}

// Member is the parts of a member. Any goroutine may use Services and the journal's
// View. All the rest belongs to the loop.
type Member struct {
	Services
	Journal *journal.Journal
	Regions *regionnode.Node
	Leader  *leader.Supervisor

	self      raftimpl.NodeID
	forwarder *forwarder.Forwarder
	placement *placement.Service
	counters  *Counters
	joiner    *joiner
}

// OpenMember is called before the loop runs. stopping ends when the member stops.
func OpenMember(stopping context.Context, p *Platform, c Config) (*Member, error) {
	o := &observer{
		self: p.Self, loop: p.Loop, log: p.Logger, trace: p.Trace,
		leadership: request.NewLeadership(p.Self), timers: lease.NewTimers(p.Raft.ElectionTimeout), logins: logins{loop: p.Loop, tokens: c.Tokens},
	}
	o.addresses = peers.NewAddressBook(peers.Config{
		Network: p.Network, Initial: c.Peers, Changed: c.NodesChanged, Fail: p.Fail,
		ProveCommit: func(at raftimpl.Position) { o.journal.Group().ProveCommit(at) },
	})
	regions, j, err := OpenState(p, c.Journal, o.addresses.Polled)
	if err != nil {
		return nil, err
	}
	o.journal = j
	router := shipper.NewRouter(shipper.RouterConfig{
		Loop: p.Loop, Network: p.Network, Rand: p.Rand, Timeout: p.Raft.ElectionTimeout, Alive: p.Host.Alive, LocalLeader: regions.Replicas.Leader,
	})
	drivers := placement.NewService(placement.Config{
		Self: p.Self, Loop: p.Loop, Network: p.Network, Heartbeats: p.Host, Router: router, Rand: p.Rand,
		Logger: p.Logger, Trace: p.Trace, ElectionTimeout: p.Raft.ElectionTimeout, Policy: c.Placement,
	})
	o.leader = leader.NewSupervisor(leader.Config{
		Self: p.Self, Loop: p.Loop, Network: p.Network, Nodes: p.Host, ElectionTimeout: p.Raft.ElectionTimeout,
		Rand: p.Rand, Logger: p.Logger, Trace: p.Trace, Fail: p.Fail,
		Journal: j, LeaseTimers: o.timers,
		Readers: sequencer.Readers{
			Local:   func(v *journal.View) mvcc.Reader { return regions.Reads.LocalReader(v.Ledger, v.Revision) },
			AnyNode: func(v *journal.View) mvcc.Reader { return regions.Reads.Reader(stopping, v.Ledger, v.Revision) },
		},
		Limits:    sequencer.Limits{QuotaBytes: c.QuotaBytes, MaxLearners: c.MaxLearners},
		Router:    router,
		Placement: drivers,
	})
	o.forwarder = forwarder.New(forwarder.Config{
		Sender: journal.Sender{Member: p.Self, Boot: c.Boot},
		Loop:   p.Loop, Network: p.Network, ElectionTimeout: p.Raft.ElectionTimeout, Local: o.leader.Receive,
	})
	o.rounds = readindex.New(p.Loop, j.Group().ReadIndex, request.DefaultTimeout(p.Raft.ElectionTimeout))
	regions.Pause.Busy = func() bool {
		writes, _ := o.forwarder.Totals()
		return writes > 0 || o.rounds.Waiting()
	}
	loop.Every(p.Loop, leaseClockTick, o.advanceLeaseClock)

	var submitTo request.Forwarder = o.forwarder
	if c.Taps.Forwarder != nil {
		submitTo = c.Taps.Forwarder(submitTo)
	}
	m := &Member{
		Services: newServices(p, c, o, regions, submitTo), Journal: j, Regions: regions, Leader: o.leader,
		self: p.Self, forwarder: o.forwarder, placement: drivers, counters: &o.counters,
		joiner: &joiner{self: p.Self, loop: p.Loop, log: p.Logger, view: j.View, forwarder: submitTo, catchUp: regions.Pause.CatchUp, logins: &o.logins},
	}
	o.watches = m.Watches
	loop.Every(p.Loop, p.Raft.ElectionTimeout/2, func() {
		if j.Group().Status().Leader == 0 {
			o.addresses.Introduce()
		}
	})
	regions.Scrubber.Start(stopping, c.ScrubInterval, j)
	if c.Taps.Observer != nil {
		j.Start(c.Taps.Observer(o))
	} else {
		j.Start(o)
	}
	return m, nil
}

// Join tells the cluster of this member's name and client URLs, and runs ready on the loop once it can serve clients.
func (m *Member) Join(self *pb.Member, ready func()) { m.joiner.publish(self, ready) }

// HandOver starts to give away what this member leads, and reports whether it still leads anything.
func (m *Member) HandOver() bool {
	group := m.Journal.Group()
	status := group.Status()
	otherVoter := func(other journal.Member) bool { return other.ID != m.self && !other.Learner }
	leads := status.Leader == m.self && slices.ContainsFunc(m.Journal.View().Members, otherVoter)
	if leads && !status.Transferring {
		group.TransferLeadership(0)
	}
	return m.Regions.HandOver() || leads
}

// Counters returns what the member has counted since it started.
func (m *Member) Counters() Counters {
	c := *m.counters
	c.WritesWaiting, c.WritesFailed = m.forwarder.Totals()
	return c
}

// RegionTotals returns what the member holds of the regions, and what its placement drivers have done.
func (m *Member) RegionTotals() multiregion.Totals {
	totals := m.Regions.Replicas.Totals()
	totals.Operations = m.placement.Operations()
	return totals
}
