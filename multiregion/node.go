package multiregion

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/mvcc"
	"github.com/hmetcd/hmetcd/raftimpl"
	"github.com/hmetcd/hmetcd/raftimpl/host"
	"github.com/hmetcd/hmetcd/raftimpl/loop"
	"github.com/hmetcd/hmetcd/raftimpl/peer"
)

// Env is what a node's components share.
type Env struct {
	Self    raftimpl.NodeID
	Loop    loop.Loop
	Network peer.Network
	Host    *host.Host
	Store   *mvcc.Store
	Keeper  *mvcc.Keeper
	Rand    *rand.Rand // for steps only
	Logger  *slog.Logger
	// Fail stops the node, which cannot go on safely.
	Fail            func(error)
	ElectionTimeout time.Duration
}

// Node holds the replicas of one process. It lives on the loop.
type Node struct {
	env      Env
	replicas map[RegionID]*replica
	// local maps keys to the pieces that hold them here, or to nil. It is
	// replaced, never changed, so that any goroutine can read it.
	local  atomic.Pointer[mvcc.SpanMap[*piece]]
	silent silence
}

// OpenNode starts the replicas in the store, before the loop runs. A node
// among the founders starts out with the first region.
func OpenNode(env Env, founders []raftimpl.NodeID) (*Node, error) {
	n := &Node{env: env, replicas: map[RegionID]*replica{}}
	n.silent.nodes = map[raftimpl.NodeID]bool{}
	n.local.Store(new(mvcc.NewSpanMap[*piece](nil)))
	states, err := n.load()
	if err != nil {
		return nil, err
	}
	if len(states) == 0 && slices.Contains(founders, env.Self) {
		first := &piece{Extent: mvcc.Extent{Generation: mvcc.FirstGeneration}, Mark: firstMark}
		states = []*state{{Descriptor: firstDescriptor(founders), serial: 1, applied: Origin, pieces: []*piece{first}}}
	}
	for _, s := range states {
		s.resetCounters(env.Store)
		n.start(s)
	}
	env.Network.Handle(channelCommand, n.handleCommand)
	env.Network.Serve(channelRead, n.serveRead)
	return n, nil
}

func (n *Node) load() (states []*state, err error) {
	records, err := n.env.Store.Records(replicaPrefix)
	for _, record := range records {
		s, err := decodeState(record.Value)
		if err != nil {
			return nil, fmt.Errorf("reading a region's state from the store: %w", err)
		}
		states = append(states, s)
	}
	return states, err
}

// EraseOrphans frees what a crash left in the store that no replica uses,
// except in the generation keep. It is called once, before the loop runs.
func (n *Node) EraseOrphans(keep mvcc.Generation) error {
	generations, err := n.env.Store.Generations()
	used := map[mvcc.Generation]bool{keep: true}
	for _, p := range n.local.Load().Within(mvcc.Span{}) {
		if p != nil {
			used[p.Generation] = true
		}
	}
	for _, g := range generations {
		if !used[g] {
			n.env.Keeper.Erase(mvcc.Extent{Generation: g}, true)
		}
	}
	return err
}

func (n *Node) start(s *state) *replica {
	r := &replica{node: n, state: s, releaseFloor: n.env.Keeper.Hold(s.floor())}
	n.replicas[s.ID] = r
	n.publish(nil, s)
	r.group = n.env.Host.Start(host.Options{
		ID: raftimpl.GroupID(s.ID), Serial: s.serial, Machine: r, From: s.progress(), MaySleep: true,
	})
	return r
}

// publish shows readers the pieces of next in place of those of old. Either may be nil.
func (n *Node) publish(old, next *state) {
	local := n.local.Load().Clone()
	if old != nil {
		local.Set(old.Span, nil)
	}
	if next != nil {
		for _, p := range next.pieces {
			local.Set(p.Span, p)
		}
	}
	n.local.Store(&local)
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
	if r := n.replicas[rc.region]; r != nil && r.state.applied.Index < rc.proof.Index {
		r.group.ProveCommit(rc.proof)
	}
}

// HandOver starts to give away the regions that this node leads, and reports
// whether it leads any that another voter could take.
func (n *Node) HandOver() (leading bool) {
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
