package peer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/raftimpl"
	"github.com/hmetcd/hmetcd/raftimpl/loop"
	"github.com/hmetcd/hmetcd/raftimpl/wire"
)

// lossDelay gathers losses into one report. It also keeps a step that answers
// a loss by sending again from spinning.
const lossDelay = 5 * time.Millisecond

var (
	errUnreachable = errors.New("the node cannot be reached")
	errTooLarge    = fmt.Errorf("payload of more than %d bytes", MaxPayload)
)

func (ch Channel) isBulk() bool { return ch&Bulk != 0 }

func checkPayload(payload []byte) {
	if len(payload) > MaxPayload {
		panic("peer: sending a " + errTooLarge.Error())
	}
}

// endpoint is the part of a Network that faces the node's own components.
type endpoint struct {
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

// Handle implements Network.
func (e *endpoint) Handle(ch Channel, step func(from raftimpl.NodeID, payload []byte)) {
	if e.handlers[ch] != nil {
		panic(fmt.Sprintf("peer: channel %d has two handlers", ch))
	}
	e.handlers[ch] = step
}

// Serve implements Network.
func (e *endpoint) Serve(ch Channel, answer func(ctx context.Context, request []byte) ([]byte, error)) {
	if e.servers[ch] != nil {
		panic(fmt.Sprintf("peer: channel %d has two servers", ch))
	}
	e.servers[ch] = answer
}

// OnLoss implements Network.
func (e *endpoint) OnLoss(step func(raftimpl.NodeID)) { e.onLoss = append(e.onLoss, step) }

// OnExcluded implements Network.
func (e *endpoint) OnExcluded(step func()) { e.onExcluded = step }

// Exclude implements Network.
func (e *endpoint) Exclude(nodes []raftimpl.NodeID) {
	e.excluded.Store(new(slices.Sorted(slices.Values(nodes))))
}

// SetFormat implements Network.
func (e *endpoint) SetFormat(f wire.Format) { e.format.Store(max(e.format.Load(), uint64(f))) }

func (e *endpoint) version() uint64 { return max(e.format.Load(), uint64(wire.Format1)) }

func (e *endpoint) excludes(node raftimpl.NodeID) (found bool) {
	if nodes := e.excluded.Load(); nodes != nil {
		_, found = slices.BinarySearch(*nodes, node)
	}
	return found
}

func (e *endpoint) reportExclusion() {
	e.loop.Post(func() {
		if e.onExcluded != nil {
			e.onExcluded()
		}
	})
}

func (e *endpoint) post(from raftimpl.NodeID, ch Channel, payload []byte) {
	e.loop.Post(func() { e.deliver(from, ch, payload) })
}

// deliver drops a message on a channel that this node does not use.
func (e *endpoint) deliver(from raftimpl.NodeID, ch Channel, payload []byte) {
	if step := e.handlers[ch]; step != nil && !e.excludes(from) {
		step(from, payload)
	}
}

func (e *endpoint) answer(ctx context.Context, ch Channel, request []byte) ([]byte, error) {
	serve := e.servers[ch]
	if serve == nil {
		return nil, fmt.Errorf("node %v answers no calls on channel %d", e.self, ch)
	}
	return serve(ctx, request)
}

func (e *endpoint) reportLoss(node raftimpl.NodeID) {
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
