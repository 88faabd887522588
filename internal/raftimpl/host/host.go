// Package host runs many Raft groups on one loop, over one WAL and one network.
// It owns their ticks, the batching of their writes and messages, the streaming
// of their snapshots and the liveness of nodes. It knows nothing of what the
// groups' machines hold.
//
// Every method is for steps of that loop, or for the time before it starts.
package host

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/trace"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
)

// heartbeatTicks makes ticks finer than heartbeats, so that two replicas rarely
// draw the same election timeout.
const heartbeatTicks = 5

// Config is what a Host needs.
type Config struct {
	Self       raftimpl.NodeID
	Loop       loop.Loop
	Network    peer.Network
	WAL        disk.Dir
	WALOptions wal.Options
	Rand       *rand.Rand

	Heartbeat, ElectionTimeout time.Duration
	// CatchUpEntries is how many entries a log keeps for followers that lag,
	// beyond those that its own machine needs.
	CatchUpEntries int

	Logger *slog.Logger
	Trace  trace.Tracer
	// Fail is told of a disk failure, after which the node must stop.
	Fail func(error)
	// Drop, if set, lets a test lose the outgoing messages of one group.
	Drop func(group raftimpl.GroupID, to raftimpl.NodeID) bool
}

// Host is the Raft side of one node.
//
// Work moves through three queues of groups. Whatever changes a replica puts it
// in toServe. One step then makes the calls to those groups' machines, and a
// later one sends their messages and starts their write, so that what a machine
// proposes on seeing a commit travels with the notice of that commit.
type Host struct {
	config    Config
	core      raftimpl.Config
	groups    map[raftimpl.GroupID]*Group
	onUnknown func(raftimpl.GroupID, raftimpl.Serial)

	space   raftimpl.Space
	onSpace func()

	ticks int
	awake groupQueue

	toServe, toSend     groupQueue
	serveSoon, sendSoon func()

	storage   storage
	nodes     nodes
	senders   senders
	receivers receivers
}

// Open reads the WAL and registers with the network.
func Open(config Config) (*Host, error) {
	tick := config.Heartbeat / heartbeatTicks
	if tick <= 0 || config.ElectionTimeout < 2*config.Heartbeat {
		return nil, errors.New("the heartbeat must be positive, and the election timeout at least twice as long")
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	h := &Host{config: config, groups: map[raftimpl.GroupID]*Group{}, onSpace: func() {}}
	h.core = raftimpl.Config{
		HeartbeatTicks: heartbeatTicks,
		ElectionTicks:  int(config.ElectionTimeout / tick),
		Rand:           config.Rand,
		Alive:          h.Alive,
		Space:          h.Space,
	}
	if err := h.storage.open(h); err != nil {
		return nil, err
	}
	h.nodes = nodes{host: h, boot: config.Rand.Uint64() | 1, byID: map[raftimpl.NodeID]*node{}}
	h.senders.host, h.receivers.host = h, h
	h.awake.flag, h.toServe.flag, h.toSend.flag = inAwake, inToServe, inToSend
	h.serveSoon, h.sendSoon = loop.Coalesce(config.Loop, h.serve), loop.Coalesce(config.Loop, h.send)

	config.Network.Handle(channel.Raft, h.receive)
	config.Network.Handle(channel.Snapshot, h.receivePacket)
	config.Network.Handle(channel.Space, h.receiveSpace)
	config.Network.OnLoss(h.reprobe)
	config.Network.OnLoss(h.nodes.suspect)
	loop.Every(config.Loop, tick, h.tick)
	return h, nil
}

// Close ends the snapshot transfers and closes the WAL. The loop must have stopped.
func (h *Host) Close() error {
	h.senders.close()
	h.receivers.close()
	return h.storage.wal.Close()
}

// OnUnknown names the step that runs when a leader's or candidate's message
// comes for a group that is not running here, or for a higher Serial than the
// running one. It may stop and start groups. The message is then delivered if
// it has a taker.
func (h *Host) OnUnknown(step func(raftimpl.GroupID, raftimpl.Serial)) { h.onUnknown = step }

func (h *Host) tick() {
	h.ticks++
	h.awake.drain(func(g *Group) {
		if g.replica.Tick() {
			g.touch()
		}
		if !g.replica.Asleep() {
			h.awake.add(g)
		}
	})
	h.tickSpace()
	h.nodes.tick()
	if h.ticks%heartbeatTicks == 0 {
		h.senders.tick()
		h.receivers.tick()
	}
}

func (h *Host) reprobe(node raftimpl.NodeID) {
	for _, g := range h.awake.groups {
		if !g.stopped {
			g.replica.Unreachable(node)
			g.touch()
		}
	}
}

func (h *Host) serve() {
	h.toServe.drain(func(g *Group) {
		g.serve()
		h.toSend.add(g)
	})
	h.sendSoon()
}

func (h *Host) send() {
	// The disk takes longer than encoding does, so it starts first.
	for _, g := range h.toSend.groups {
		h.storage.want(g)
	}
	h.storage.maybeWrite()
	h.toSend.drain(func(g *Group) {
		g.replica.Flush(func(m raftimpl.Message) { h.nodes.enqueue(g.id.Group, &m) })
	})
	h.nodes.flush()
}

func (h *Host) drops(group raftimpl.GroupID, to raftimpl.NodeID) bool {
	return h.config.Drop != nil && h.config.Drop(group, to)
}

// queueFlags says which queues hold a group.
type queueFlags byte

const (
	inAwake queueFlags = 1 << iota
	inToServe
	inToSend
	inToWrite
)

// groupQueue holds each group at most once, in the order of arrival.
type groupQueue struct {
	flag          queueFlags
	groups, spare []*Group
}

func (q *groupQueue) add(g *Group) {
	if g.queues&q.flag == 0 {
		g.queues |= q.flag
		q.groups = append(q.groups, g)
	}
}

// drain visits the groups that still run. One that is added again after its
// visit began stays for the next drain.
func (q *groupQueue) drain(visit func(*Group)) {
	groups := q.groups
	q.groups = q.spare
	for _, g := range groups {
		g.queues &^= q.flag
		if !g.stopped {
			visit(g)
		}
	}
	clear(groups)
	q.spare = groups[:0]
}
