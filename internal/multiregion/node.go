package multiregion

import (
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/trace"

	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// Env is what a node's components share.
type Env struct {
	Self         raftimpl.NodeID
	Loop         loop.Loop
	Network      peer.Network
	Host         *host.Host
	Store        *mvcc.Store
	FlushTracker *mvcc.FlushTracker
	Rand         *rand.Rand // for steps only
	Trace        trace.Tracer
	Logger       *slog.Logger
	// Fail stops the node, which cannot go on safely.
	Fail            func(error)
	ElectionTimeout time.Duration
	// Reseeded says that the store was once emptied, and the WAL kept.
	Reseeded bool
}

// abandonedAfter is how long a replica with no state stays without hearing from a leader.
const abandonedAfter = time.Minute

// Node holds the replicas of one process. It lives on the loop.
type Node struct {
	env        Env
	replicas   map[RegionID]*replica
	tombstones map[RegionID]raftimpl.Serial
	// owners maps keys to the replica that holds them or is installing them, or to nil.
	owners mvcc.SpanMap[*replica]
	// local maps keys to the pieces that hold them here, or to nil. It is
	// replaced, never changed, so that any goroutine can read it.
	local    atomic.Pointer[mvcc.SpanMap[*piece]]
	silent   silence
	reporter reporter
	scrubber scrubber
	wounds   wounds
	driven   history
	shortage *Shortage
}

// OpenNode starts the replicas in the store, before the loop runs. A node
// among the founders starts out with the first region. meet is told of all the
// cluster's nodes, whenever they change.
func OpenNode(env Env, founders []raftimpl.NodeID, meet func([]Address)) (*Node, error) {
	n := &Node{
		env:        env,
		replicas:   map[RegionID]*replica{},
		tombstones: map[RegionID]raftimpl.Serial{},
		owners:     mvcc.NewSpanMap[*replica](nil),
		shortage:   newShortage(env),
	}
	n.silent.nodes = map[raftimpl.NodeID]bool{}
	n.reporter = reporter{node: n, meet: meet, changed: map[RegionID]bool{}, serial: env.Rand.Uint64()}
	n.scrubber = scrubber{node: n, condition: condition{reseeded: env.Reseeded}}
	n.local.Store(new(mvcc.NewSpanMap[*piece](nil)))
	states, err := n.restore()
	if err != nil {
		return nil, err
	}
	for _, s := range states {
		s.resetCaches(env.Store)
		n.start(s.ID, s.serial, s).durable = s.applied.Index
	}
	if len(states) == 0 && n.tombstones[firstRegion] == 0 && slices.Contains(founders, env.Self) {
		// This needs no record, since a restart would come to it again.
		first := &piece{StoredSpan: mvcc.StoredSpan{Generation: mvcc.FirstGeneration}, Watermark: firstWatermark}
		s := &state{Descriptor: firstDescriptor(founders), serial: 1, applied: Origin, pieces: []*piece{first}}
		s.resetCaches(env.Store)
		n.start(s.ID, s.serial, s).durable = Origin.Index
	}
	// A log with no state gets a replica too, or the driver would never hear of it and collect it.
	for _, log := range env.Host.Logs() {
		n.summon(log.Group, log.Serial)
	}
	// Without its tombstones a node cannot tell a stale message, which would revive a replica that has forgotten its vote.
	if !env.Reseeded {
		env.Host.OnUnknown(n.summon)
	}
	env.Network.Handle(channel.RegionCommand, n.handleCommand)
	env.Network.Handle(channel.Poll, n.reporter.handlePoll)
	env.Network.Handle(channel.Notice, n.handleNotice)
	env.Network.Serve(channel.RegionRead, n.serveRead)
	env.Network.Serve(channel.Digest, n.serveDigest)
	env.Network.Serve(channel.VerifySpan, n.serveCheck)
	return n, nil
}

// start runs a replica, with no state if s is nil.
func (n *Node) start(id RegionID, serial raftimpl.Serial, s *state) *replica {
	r := &replica{node: n, id: id, serial: serial, releaseSafePoint: func() {}}
	n.replicas[id] = r
	options := host.Options{ID: raftimpl.GroupID(id), Serial: serial, Machine: r, MaySleep: true}
	if s != nil {
		options.From, r.releaseSafePoint = s.progress(), n.env.FlushTracker.Hold(s.safePoint())
		n.publish(r, s)
	} else {
		n.reporter.note(id)
		n.watchForAbandon(r)
	}
	r.group = n.env.Host.Start(options)
	return r
}

// summon answers a message for a replica that this node does not run. It may
// be one that was just added, or the child of a split that has not been applied
// here, and its region may need its vote before it can be given a state.
func (n *Node) summon(group raftimpl.GroupID, serial raftimpl.Serial) {
	id := RegionID(group)
	switch old := n.replicas[id]; {
	case id == 0 || serial == 0 || serial < n.tombstones[id]:
	case old == nil:
		n.start(id, serial, nil)
	case old.serial < serial:
		n.destroy(old, serial, func() {})
	}
}

// watchForAbandon stops a replica that a stale message summoned. Its log stays, in case it was not stale.
func (n *Node) watchForAbandon(r *replica) {
	n.env.Loop.After(abandonedAfter, func() {
		switch {
		case r.state != nil || r.stopped:
		case r.busy || n.env.Loop.Now().Sub(r.group.Contact()) < abandonedAfter:
			n.watchForAbandon(r)
		default:
			r.stop()
			delete(n.replicas, r.id)
		}
	})
}

// publish makes next the replica's state, and shows readers its pieces in one step.
func (n *Node) publish(r *replica, next *state) {
	local := n.without(r)
	for _, p := range next.pieces {
		local.Set(p.Span, p)
	}
	n.local.Store(&local)
	n.owners.Set(next.Span, r)
	r.state = next
	n.reporter.note(r.id)
}

// withdraw hides a replica's pieces from readers.
func (n *Node) withdraw(r *replica) { n.local.Store(new(n.without(r))) }

// without frees the keys that are still the replica's, and returns the pieces of the others.
func (n *Node) without(r *replica) mvcc.SpanMap[*piece] {
	local := n.local.Load().Clone()
	if r.state != nil {
		for span, owner := range n.owners.Within(r.state.Span) {
			if owner == r {
				n.owners.Set(span, nil)
				local.Set(span, nil)
			}
		}
	}
	return local
}

// reached is the lowest Through of the local pieces in span, and at most limit.
func (n *Node) reached(span mvcc.Span, limit mvcc.Revision) mvcc.Revision {
	for _, p := range n.local.Load().Within(span) {
		if p != nil {
			limit = min(limit, p.Through)
		}
	}
	return limit
}

// proveCommit lets a replica apply what it has even if its region has no quorum.
func (n *Node) proveCommit(rc receipt) {
	if r := n.replicas[rc.region]; r != nil && r.state != nil && r.state.applied.Index < rc.proof.Index {
		r.group.ProveCommit(rc.proof)
	}
}

// HandOver starts to give away the regions that this node leads, and reports
// whether it leads any that another voter could take.
func (n *Node) HandOver() (leading bool) {
	n.reporter.leaving = true
	for _, id := range slices.Sorted(maps.Keys(n.replicas)) {
		r := n.replicas[id]
		if r.leads() && len(r.state.Members.Voters) > 1 {
			leading = true
			if !r.group.Status().Transferring {
				r.group.TransferLeadership(0)
			}
		}
	}
	return leading
}
