package multiregion

import (
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	// maxHops bounds the nodes that one delivery tries.
	maxHops = 6
	// slowestByte is the time that a delivery allows for each byte of its command.
	slowestByte = 100 * time.Nanosecond
)

type attemptID uint64

// Router takes commands to their regions' leaders. It lives on the loop.
type Router struct {
	node        *Node
	leaders     map[RegionID]raftimpl.NodeID // guesses
	attempts    map[attemptID]*delivery
	lastAttempt attemptID
	driver      *Driver // nil unless this node leads the journal
}

type delivery struct {
	region *Descriptor
	data   []byte
	tried  []raftimpl.NodeID // the last is being tried
	done   func(result)
}

// NewRouter is called once for a node, before its loop runs.
func NewRouter(n *Node) *Router {
	r := &Router{
		node:     n,
		leaders:  map[RegionID]raftimpl.NodeID{},
		attempts: map[attemptID]*delivery{},
		// A result meant for this node before it restarted must match nothing.
		lastAttempt: attemptID(n.env.Rand.Uint64() >> 1),
	}
	n.env.Network.Handle(channel.RegionResult, r.handleResult)
	n.env.Network.Handle(channel.Report, r.toDriver((*Driver).handleAnswer))
	n.env.Network.Handle(channel.Format, r.toDriver((*Driver).handleFormat))
	n.env.Host.OnSpace(func() {
		if r.driver != nil {
			r.driver.spaceChanged()
		}
	})
	return r
}

// toDriver returns a handler that drops its messages while this node runs no driver.
func (r *Router) toDriver(handle func(*Driver, raftimpl.NodeID, []byte)) func(raftimpl.NodeID, []byte) {
	return func(from raftimpl.NodeID, payload []byte) {
		if r.driver != nil {
			handle(r.driver, from, payload)
		}
	}
}

// deliver proposes an encoded command, and calls done in a later step with
// any fate but notLeader. A command may take effect more than once.
func (r *Router) deliver(region *Descriptor, data []byte, done func(result)) {
	guess := r.leaders[region.ID]
	if local := r.node.replicas[region.ID]; local != nil && local.group.Status().Leader != 0 {
		guess = local.group.Status().Leader
	}
	r.try(&delivery{region: region, data: data, done: done}, guess)
}

func (r *Router) try(d *delivery, guess raftimpl.NodeID) {
	env := r.node.env
	worthTrying := func(node raftimpl.NodeID) bool { return env.Host.Alive(node) && !slices.Contains(d.tried, node) }
	for _, voter := range d.region.Members.Voters {
		if guess == 0 || !worthTrying(guess) {
			guess = voter.Node
		}
	}
	if len(d.tried) == maxHops || !worthTrying(guess) {
		delete(r.leaders, d.region.ID)
		env.Loop.Post(func() { d.done(result{fate: unanswered}) })
		return
	}

	r.lastAttempt++
	attempt := r.lastAttempt
	r.attempts[attempt], d.tried = d, append(d.tried, guess)
	message := make(wire.Writer, 0, len(d.data)+20)
	message.Uint(uint64(attempt))
	message.Uint(uint64(d.region.ID))
	env.Network.Send(guess, channel.RegionCommand, append(message, d.data...))
	env.Loop.After(env.ElectionTimeout+time.Duration(len(d.data))*slowestByte, func() {
		r.settle(attempt, result{fate: unanswered})
	})
}

// forget is told of a region that no longer exists.
func (r *Router) forget(id RegionID) { delete(r.leaders, id) }

func (r *Router) handleResult(_ raftimpl.NodeID, payload []byte) {
	reader := wire.NewReader(payload)
	attempt, res := attemptID(reader.Uint()), decodeResult(reader)
	if reader.Finish() == nil {
		r.settle(attempt, res)
	}
}

func (r *Router) settle(attempt attemptID, res result) {
	d := r.attempts[attempt]
	if d == nil {
		return
	}
	delete(r.attempts, attempt)
	switch res.fate {
	case notLeader:
		r.try(d, res.leader)
		return
	case unanswered:
		delete(r.leaders, d.region.ID)
	default:
		r.leaders[d.region.ID] = res.leader
	}
	d.done(res)
}
