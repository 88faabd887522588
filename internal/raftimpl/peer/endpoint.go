package peer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// lossDelay is how long a report of loss waits, so that it covers all the losses of that time. It
// also keeps the loop from spinning if a step reacts to each loss by sending again.
const lossDelay = 5 * time.Millisecond

var (
	// ErrUnreachable is the error of a call that did not reach its node, or whose answer was lost.
	ErrUnreachable = errors.New("the node cannot be reached")
	errTooLarge    = fmt.Errorf("payload of more than %d bytes", MaxPayload)
)

// CheckPayload panics if a message is too large to send.
func CheckPayload(payload []byte) {
	if len(payload) > MaxPayload {
		panic("peer: sending a " + errTooLarge.Error())
	}
}

// Endpoint is the half of a Network that faces the node's own components: it
// keeps their handlers and passes on to them what arrives. An implementation of
// Network embeds it, and adds Send and Call.
type Endpoint struct {
	self raftimpl.NodeID
	loop loop.Loop

	// These do not change once the loop has started.
	handlers   [256]func(raftimpl.NodeID, []byte)
	servers    [256]func(context.Context, []byte) ([]byte, error)
	onLoss     []func(raftimpl.NodeID)
	onExcluded func()

	excluded atomic.Pointer[[]raftimpl.NodeID] // sorted
	format   atomic.Uint64

	lossQueued sync.Map // the set of nodes whose loss is posted and has not run
}

// NewEndpoint returns the endpoint of a node, whose handlers run on l.
func NewEndpoint(self raftimpl.NodeID, l loop.Loop) *Endpoint { return &Endpoint{self: self, loop: l} }

// Handle implements Network.
func (e *Endpoint) Handle(ch channel.ID, step func(from raftimpl.NodeID, payload []byte)) {
	if e.handlers[ch] != nil {
		panic(fmt.Sprintf("peer: channel %d has two handlers", ch))
	}
	e.handlers[ch] = step
}

// Serve implements Network.
func (e *Endpoint) Serve(ch channel.ID, answer func(ctx context.Context, request []byte) ([]byte, error)) {
	if e.servers[ch] != nil {
		panic(fmt.Sprintf("peer: channel %d has two servers", ch))
	}
	e.servers[ch] = answer
}

// OnLoss implements Network.
func (e *Endpoint) OnLoss(step func(raftimpl.NodeID)) { e.onLoss = append(e.onLoss, step) }

// OnExcluded implements Network.
func (e *Endpoint) OnExcluded(step func()) { e.onExcluded = step }

// Exclude implements Network.
func (e *Endpoint) Exclude(nodes []raftimpl.NodeID) {
	e.excluded.Store(new(slices.Sorted(slices.Values(nodes))))
}

// SetFormat implements Network.
func (e *Endpoint) SetFormat(f wire.Format) { e.format.Store(max(e.format.Load(), uint64(f))) }

func (e *Endpoint) version() uint64 { return max(e.format.Load(), uint64(wire.Format1)) }

// Excludes reports whether a node has been removed from the cluster.
func (e *Endpoint) Excludes(node raftimpl.NodeID) (found bool) {
	if nodes := e.excluded.Load(); nodes != nil {
		_, found = slices.BinarySearch(*nodes, node)
	}
	return found
}

// ReportExclusion tells the node that another has turned it away as removed.
func (e *Endpoint) ReportExclusion() {
	e.loop.Post(func() {
		if e.onExcluded != nil {
			e.onExcluded()
		}
	})
}

// Receive posts a message to the handler of its channel.
func (e *Endpoint) Receive(from raftimpl.NodeID, ch channel.ID, payload []byte) {
	e.loop.Post(func() { e.deliver(from, ch, payload) })
}

// deliver drops a message on a channel that this node does not use.
func (e *Endpoint) deliver(from raftimpl.NodeID, ch channel.ID, payload []byte) {
	if step := e.handlers[ch]; step != nil && !e.Excludes(from) {
		step(from, payload)
	}
}

// Answer runs the server of a call's channel.
func (e *Endpoint) Answer(ctx context.Context, ch channel.ID, request []byte) ([]byte, error) {
	serve := e.servers[ch]
	if serve == nil {
		return nil, fmt.Errorf("node %v answers no calls on channel %d", e.self, ch)
	}
	return serve(ctx, request)
}

// ReportLoss tells the node that messages to or from another may have been lost.
func (e *Endpoint) ReportLoss(node raftimpl.NodeID) {
	if _, queued := e.lossQueued.LoadOrStore(node, true); queued {
		return
	}
	e.loop.After(lossDelay, func() {
		e.lossQueued.Delete(node)
		for _, step := range e.onLoss {
			step(node)
		}
	})
}
