package etcdserver

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/trace"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/leader"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/etcdserver/sequencer"
	"github.com/hmetcd/hmetcd/internal/etcdserver/watch"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
)

const leaseClockTick = 2 * loop.Grain

type coreConfig struct {
	cluster     uint64
	boot        journal.Boot
	journal     journal.Config
	quotaBytes  int64
	maxLearners int
	placement   multiregion.Placement
	tokens      *auth.Tokens
	// scrubInterval is zero for the usual one.
	scrubInterval time.Duration
	// peers are the members that one which joins later was told of.
	peers []multiregion.Address
	// meet is told of the cluster's nodes, whenever they change.
	meet func([]multiregion.Address)
}

// core wires together the parts of a member that live on its loop, and passes
// on what the journal does. The simulator runs it as it is.
type core struct {
	env     multiregion.Env
	cluster uint64

	roster    *roster
	regions   *multiregion.Node
	journal   *journal.Journal
	timers    *lease.Timers
	leader    *leader.Supervisor
	forwarder *forwarder.Forwarder
	gate      *readGate
	watches   *watch.Hub
	tally     Tally
	tokens    *auth.Tokens
	monitor   auth.Monitor
	// caughtUp says that the journal has applied all that was committed before this run.
	caughtUp bool

	leadership atomic.Pointer[leadership]
	underWay   requestCount
	// heldSafePoints are those of the backups being made.
	heldSafePoints []mvcc.Revision
}

// leadership is the journal's status, for other goroutines.
type leadership struct {
	host.Status
	changed chan struct{} // closed when it is replaced
}

// openCore is called before the loop runs. stopping ends when the member stops.
func openCore(stopping context.Context, env multiregion.Env, config coreConfig) (c *core, err error) {
	c = &core{env: env, cluster: config.cluster, timers: lease.NewTimers(), tokens: config.tokens}
	c.leadership.Store(&leadership{changed: make(chan struct{})})
	c.roster = newRoster(env, config.peers, config.meet, func(p raftimpl.Position) { c.journal.Group().ProveCommit(p) })
	var founders []raftimpl.NodeID
	for _, m := range config.journal.Founders {
		founders = append(founders, m.ID)
	}
	if c.regions, err = multiregion.OpenNode(env, founders, c.roster.takePoll); err != nil {
		return nil, err
	}
	if c.journal, err = openJournal(env, c.regions, config.journal); err != nil {
		return nil, err
	}
	c.leader = leader.NewSupervisor(leader.Config{
		Self:            env.Self,
		Loop:            env.Loop,
		Network:         env.Network,
		Nodes:           env.Host,
		ElectionTimeout: env.ElectionTimeout,
		Rand:            env.Rand,
		Logger:          env.Logger,
		Trace:           env.Trace,
		Fail:            env.Fail,
		Journal:         c.journal,
		LeaseTimers:     c.timers,
		Readers: sequencer.Readers{
			Local:   func(v *journal.View) mvcc.Reader { return c.regions.LocalReader(v.Ledger, v.Revision) },
			AnyNode: func(v *journal.View) mvcc.Reader { return c.regions.Reader(stopping, v.Ledger, v.Revision) },
		},
		Limits:    sequencer.Limits{QuotaBytes: config.quotaBytes, MaxLearners: config.maxLearners},
		Router:    multiregion.NewRouter(c.regions),
		Placement: config.placement,
	})
	c.forwarder = forwarder.New(forwarder.Config{
		Sender:          journal.Sender{Member: env.Self, Boot: config.boot},
		Loop:            env.Loop,
		Network:         env.Network,
		ElectionTimeout: env.ElectionTimeout,
		Local:           c.leader.Receive,
	})
	c.gate = newReadGate(env, c.journal)
	c.watches = watch.NewHub(watch.Config{History: watch.Replay{Latest: c.latestHistory}, Header: c.header})
	c.regions.Shortage().Busy = c.awaitsJournal
	env.Network.Serve(channel.TimeToLive, c.serveTimeToLive)
	loop.Every(env.Loop, leaseClockTick, c.advanceLeaseClock)
	loop.Every(env.Loop, holdTick, c.repeatHolds)
	loop.Every(env.Loop, env.ElectionTimeout/2, c.introduceIfLeaderless)
	c.regions.StartScrubbing(stopping, config.scrubInterval, c.journal)
	c.journal.Start(c)
	return c, nil
}

// latestHistory is what watch.Replay reads past events from.
func (c *core) latestHistory(ctx context.Context) (mvcc.Snapshot, *mvcc.ChangeIndex) {
	v := c.journal.View()
	return mvcc.Snapshot{Reader: c.regions.Reader(ctx, v.Ledger, v.Revision), Revision: v.Revision, Compacted: v.Compacted}, v.Index
}

// openJournal opens a member's journal beside its regions. It then erases from
// the store whatever belongs neither to a replica nor to the journal's change index.
func openJournal(env multiregion.Env, regions *multiregion.Node, c journal.Config) (*journal.Journal, error) {
	c.Loop, c.Host, c.Store, c.FlushTracker = env.Loop, env.Host, env.Store, env.FlushTracker
	c.Logger, c.Trace, c.Fail = env.Logger, env.Trace, env.Fail
	c.Trimmer = multiregion.NewTrimmer(regions)
	j, err := journal.Open(c)
	if err != nil {
		return nil, err
	}
	return j, regions.EraseOrphans(j.View().Index.Generation())
}

func (c *core) header(rev mvcc.Revision) *pb.ResponseHeader {
	return c.fill(&pb.ResponseHeader{Revision: int64(rev)})
}

func (c *core) fill(h *pb.ResponseHeader) *pb.ResponseHeader {
	h.ClusterId, h.MemberId, h.RaftTerm = c.cluster, uint64(c.env.Self), uint64(c.leadership.Load().Term)
	return h
}

// Applied implements journal.Observer.
func (c *core) Applied(v *journal.View, records []journal.Record) {
	var changes []mvcc.Change
	for i := range records {
		rec := &records[i]
		c.tally.note(rec)
		if len(rec.Writes) > 0 {
			if changes == nil {
				changes = make([]mvcc.Change, 0, len(records)-i)
			}
			changes = append(changes, mvcc.Change{Revision: rec.Writes[0].Modified, Writes: rec.Writes})
		}
		switch e := rec.Effect.(type) {
		case journal.Renew:
			c.timers.Sync(c.env.Loop.Now(), v.Leases, e.Lease)
		case journal.Revoke:
			c.timers.Sync(c.env.Loop.Now(), v.Leases, e.Lease)
		case journal.Login:
			c.noteLogin(e.Login)
		case journal.ChangeAuth:
			// A watcher that loses its permission gets the writes before this record, and none after it.
			c.watches.Publish(changes)
			c.monitor.Apply(e.Change)
			changes = nil
		case journal.Compact:
			c.watches.Publish(changes)
			c.watches.Compact(e.Revision)
			changes = nil
		}
	}
	// Watchers come first, so that a watch made after a write's response starts after that write.
	c.watches.Publish(changes)
	c.roster.follow(v)
	c.leader.Applied()
	c.forwarder.Applied(v, records)
	c.gate.applied()
}

// Loaded implements journal.Observer.
func (c *core) Loaded(v *journal.View) {
	c.roster.follow(v)
	c.timers.Reset(c.env.Loop.Now(), v.Leases)
	c.monitor.Load(v.Auth) // before watchers can read what the snapshot brought
	c.watches.Reset(v.Revision, v.Compacted)
	c.forwarder.Loaded(v, &c.journal.State().Dedup)
	c.gate.applied()
}

// StatusChanged implements journal.Observer.
func (c *core) StatusChanged(s host.Status) {
	old := c.leadership.Swap(&leadership{s, make(chan struct{})})
	close(old.changed)
	c.tally.noteLeader(old.Leader, s.Leader)
	if s.Leader != old.Leader {
		c.env.Logger.Info("the journal's leader changed", "leader", s.Leader, "term", s.Term)
		c.env.Trace.Emit(trace.Event{Kind: trace.LeaderChanged})
	}
	c.advanceLeaseClock()
	c.leader.StatusChanged(s)
	c.forwarder.SetLeader(s.Term, s.Leader)
	c.gate.applied()
}

// awaitsJournal reports whether any write or read on this member would be left waiting if its journal stood still.
func (c *core) awaitsJournal() bool {
	writes, _ := c.forwarder.Totals()
	return writes > 0 || len(c.gate.rounds) > 0
}

func (c *core) introduceIfLeaderless() {
	if c.journal.Group().Status().Leader == 0 {
		c.roster.introduce()
	}
}

func (c *core) advanceLeaseClock() {
	group := c.journal.Group()
	status := group.Status()
	c.timers.Observe(c.env.Loop.Now(), status.Term, status.Leader != 0, group.Contact())
}

// publish tells the cluster of this member's name and client URLs. Once that
// is applied, so is all that was committed before this run, and it can serve
// as soon as it has its regions.
func (c *core) publish(self *pb.Member, ready func()) {
	// A member that starts short must not pause before that, or it would never open its ports.
	release := c.regions.Shortage().CatchUp()
	c.forwarder.Submit(&forwarder.Write{
		Body:     self,
		Size:     proto.Size(self),
		Deadline: c.env.Loop.Now().Add(longestWrite),
		Done: func(o journal.Outcome, _ *journal.View) {
			release()
			if o.Err == nil {
				c.caughtUp = true
				c.whenJoined(ready)
				return
			}
			c.env.Logger.Warn("still waiting for a quorum of members")
			c.env.Loop.Post(func() { c.publish(self, ready) })
		},
	})
}

func (c *core) whenJoined(ready func()) {
	if self, _ := c.journal.View().Member(c.env.Self); self.Stage == multiregion.Joining {
		c.env.Loop.After(retryPause, func() { c.whenJoined(ready) })
	} else {
		ready()
	}
}

// handOver starts to give away what this member leads, and reports whether it leads anything still.
func (c *core) handOver() bool {
	group := c.journal.Group()
	status := group.Status()
	otherVoter := func(m journal.Member) bool { return m.ID != c.env.Self && !m.Learner }
	leads := status.Leader == c.env.Self && slices.ContainsFunc(c.journal.View().Members, otherVoter)
	if leads && !status.Transferring {
		group.TransferLeadership(0)
	}
	return c.regions.HandOver() || leads
}
