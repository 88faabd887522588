// Package host runs many Raft groups on one loop, over one WAL and one network. It owns their ticks,
// the batching of their writes and messages, the streaming of their snapshots and the liveness of
// nodes. It knows nothing of what the groups' state machines hold.
//
// Its methods may be called only from steps of that loop, or before the loop starts.
package host

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// heartbeatTicks is the ticks in one heartbeat. Election timeouts are drawn in ticks, so finer ticks
// make it rarer that two replicas draw the same one.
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
	// Fail is called when the WAL or the installation of a snapshot fails. The node must then stop.
	Fail func(error)
	// Drop, if set, is asked about each outgoing message, and the message is lost if it returns
	// true. It is for tests.
	Drop func(group raftimpl.GroupID, to raftimpl.NodeID) bool
}

// Host is the Raft side of one node.
//
// Work moves through three queues of groups. Whatever changes a replica puts its group in toServe.
// One step then makes the calls to those groups' machines, and moves them to toSend. A later step
// sends their messages, and queues those with something to write for the WAL. Because sending comes
// last, whatever a machine proposes on seeing a commit travels in the same message as the notice of
// that commit.
type Host struct {
	config    Config
	core      raftimpl.Config
	groups    map[raftimpl.GroupID]*Group
	onUnknown func(raftimpl.GroupID, raftimpl.Serial)

	space   raftimpl.Space
	onSpace func()

	ticks int
	// awake holds the groups that get ticks.
	awake groupQueue

	toServe, toSend groupQueue
	// serveSoon and sendSoon post the steps serve and send, unless those are queued already.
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
	h.senders.host = h
	h.receivers.host = h
	h.awake.flag = inAwake
	h.toServe.flag = inToServe
	h.toSend.flag = inToSend
	h.serveSoon, h.sendSoon = loop.Coalesce(config.Loop, h.serve), loop.Coalesce(config.Loop, h.send)

	config.Network.Handle(channel.Raft, h.receive)
	config.Network.Handle(channel.Snapshot, h.receivePacket)
	config.Network.Handle(channel.Space, h.receiveSpace)
	config.Network.OnLoss(h.reprobe)
	config.Network.OnLoss(h.nodes.connectionBroke)
	loop.Every(config.Loop, tick, h.tick)
	return h, nil
}

// Close ends the snapshot transfers and closes the WAL. The loop must have stopped.
func (h *Host) Close() error {
	h.senders.close()
	h.receivers.close()
	return h.storage.wal.Close()
}

// OnUnknown sets the function that is called when a leader's or candidate's message comes for a
// group that is not running here, or for a higher Serial than the running one. It may stop and start
// groups. The message is then delivered if its replica is running.
func (h *Host) OnUnknown(step func(raftimpl.GroupID, raftimpl.Serial)) { h.onUnknown = step }

func (h *Host) tick() {
	h.ticks++
	h.awake.drain(func(g *Group) {
		if g.replica.Tick() {
			g.markChanged()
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

// reprobe tells the groups that are awake that messages to or from node may have been lost.
func (h *Host) reprobe(node raftimpl.NodeID) {
	for _, g := range h.awake.groups {
		if !g.stopped {
			g.replica.Unreachable(node)
			g.markChanged()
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
	// The write is started first, so that the disk works while the messages are encoded.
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

// drain empties the queue, and visits each group in it that has not stopped. A group that is added
// again after its visit has begun stays for the next drain.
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
