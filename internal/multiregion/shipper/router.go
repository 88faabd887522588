package shipper

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	// maxHops bounds the nodes that one command is offered to.
	maxHops = 6
	// timeoutPerByte is added to an attempt's timeout for each byte of its command.
	timeoutPerByte = 100 * time.Nanosecond
)

// Network carries proposals and their results. A peer.Network is one.
type Network interface {
	Send(to raftimpl.NodeID, ch channel.ID, payload []byte)
	Handle(ch channel.ID, step func(from raftimpl.NodeID, payload []byte))
}

// RouterConfig is what a Router uses.
type RouterConfig struct {
	Loop    loop.Loop
	Network Network
	Rand    *rand.Rand
	// Timeout is how long a node gets to answer a small command.
	Timeout time.Duration
	// Alive reports whether a node has been heard from lately.
	Alive func(raftimpl.NodeID) bool
	// LocalLeader returns a region's leader as this node's replica of it knows it, or zero.
	LocalLeader func(multiregion.RegionID) raftimpl.NodeID
}

// Router takes commands to their regions' leaders. It guesses the leader, follows
// the hints of nodes that do not lead, and remembers who answered. It lives on the loop.
type Router struct {
	config RouterConfig
	// leaders has the node that last answered for each region.
	leaders     map[multiregion.RegionID]raftimpl.NodeID
	attempts    map[multiregion.AttemptID]*routedCommand
	lastAttempt multiregion.AttemptID
}

// routedCommand is a command on its way to a region's leader.
type routedCommand struct {
	region *multiregion.Descriptor
	data   []byte
	// tried are the nodes that it has been sent to. The last has yet to answer.
	tried []raftimpl.NodeID
	done  func(multiregion.Result)
}

// NewRouter is called once for a node, before its loop runs.
func NewRouter(config RouterConfig) *Router {
	r := &Router{
		config:   config,
		leaders:  map[multiregion.RegionID]raftimpl.NodeID{},
		attempts: map[multiregion.AttemptID]*routedCommand{},
		// The IDs start at random, so that a result meant for this node before it restarted matches nothing.
		lastAttempt: multiregion.AttemptID(config.Rand.Uint64() >> 1),
	}
	config.Network.Handle(channel.RegionResult, r.handleResult)
	return r
}

// Send proposes an encoded command to a region. It calls done once, in a later
// step, with any code but ResultNotLeader. The command may reach the region's log more than once.
func (r *Router) Send(region *multiregion.Descriptor, command []byte, done func(multiregion.Result)) {
	guess := r.config.LocalLeader(region.ID)
	if guess == 0 {
		guess = r.leaders[region.ID]
	}
	r.try(&routedCommand{region: region, data: command, done: done}, guess)
}

// Forget must be told of a region that no longer exists.
func (r *Router) Forget(id multiregion.RegionID) { delete(r.leaders, id) }

// try sends a command to the node guess or, if that is dead or has been tried, to the first voter that is neither.
func (r *Router) try(c *routedCommand, guess raftimpl.NodeID) {
	worthTrying := func(node raftimpl.NodeID) bool { return r.config.Alive(node) && !slices.Contains(c.tried, node) }
	for _, voter := range c.region.Members.Voters {
		if guess == 0 || !worthTrying(guess) {
			guess = voter.Node
		}
	}
	if len(c.tried) == maxHops || !worthTrying(guess) {
		delete(r.leaders, c.region.ID)
		r.config.Loop.Post(func() { c.done(multiregion.Result{Code: multiregion.ResultUndecided}) })
		return
	}

	r.lastAttempt++
	attempt := r.lastAttempt
	r.attempts[attempt] = c
	c.tried = append(c.tried, guess)
	proposal := multiregion.Proposal{Attempt: attempt, Region: c.region.ID, Command: c.data}
	r.config.Network.Send(guess, channel.RegionCommand, proposal.Encode())
	r.config.Loop.After(r.config.Timeout+time.Duration(len(c.data))*timeoutPerByte, func() {
		r.endAttempt(attempt, multiregion.Result{Code: multiregion.ResultUndecided})
	})
}

func (r *Router) handleResult(_ raftimpl.NodeID, payload []byte) {
	if attempt, res, err := multiregion.DecodeResult(payload); err == nil {
		r.endAttempt(attempt, res)
	}
}

// endAttempt takes an attempt's result or its timeout, whichever comes first.
func (r *Router) endAttempt(attempt multiregion.AttemptID, res multiregion.Result) {
	c := r.attempts[attempt]
	if c == nil {
		return
	}
	delete(r.attempts, attempt)
	switch res.Code {
	case multiregion.ResultNotLeader:
		r.try(c, res.Leader)
		return
	case multiregion.ResultUndecided:
		delete(r.leaders, c.region.ID)
	default:
		r.leaders[c.region.ID] = res.Leader
	}
	c.done(res)
}
