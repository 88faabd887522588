// Package admission shares out the memory and the cores that a member's large requests and
// responses take. It knows nothing of keys or of gRPC, and changes no setting of the Go runtime.
//
// A Budget has a few memory pools. Each call gets a Reservation, which holds nothing at first,
// because a response's size is not known until it is built. A small response therefore never takes
// a lock. One that grows reserves memory in a pool, and moves to the pool for large responses if it
// grows further, so that it only waits behind others of its size. Its bytes stay reserved until its
// client has received them.
package admission

import (
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// Small is the most bytes that a message may hold without reserving any.
	Small = 32 << 10
	// scanStep is how many bytes a call may read before it needs a slot in a pool, and between two
	// checks of its context.
	scanStep = 1 << 20
	// A response that holds or has read more than these moves to the pool for large ones.
	largeHeld    = 8 << 20
	largeScanned = 32 << 20

	// waitTimeout is the longest that a call waits for a slot, or for memory. A stream waits for as
	// long as its client does.
	waitTimeout = 20 * time.Second
)

// These errors refuse a message.
var (
	ErrBusy     = errors.New("too many large messages are waiting for memory")
	ErrTooLarge = errors.New("the message would take more than a quarter of the member's memory")
)

// Budget is one member's memory pools. Any goroutine may use it.
type Budget struct {
	Limits
	// These are semaphores: for large requests that are being decoded, and for streams that are
	// finding out whether their next response is small.
	decoding, probing chan struct{}

	// mu guards the pools.
	mu                                  sync.Mutex
	ordinary, streamed, large, requests pool
}

// New returns a budget of which nothing is reserved.
func New(limits Limits) *Budget {
	return &Budget{
		Limits:   limits,
		decoding: make(chan struct{}, limits.Slots),
		probing:  make(chan struct{}, limits.Slots),
		ordinary: pool{limit: limits.Ordinary, slots: 2 * limits.Slots, queueLimit: 8192, stall: 5 * time.Second},
		streamed: pool{limit: limits.Streamed, slots: 2 * limits.Slots, stall: 2 * time.Second},
		large:    pool{limit: limits.Large, slots: limits.Slots, queueLimit: 64, stall: 5 * time.Second},
		requests: pool{limit: limits.Requests, slots: 1, queueLimit: 64},
	}
}

// pool is the memory for messages of one kind. Only a reservation that has one of the pool's few
// slots may build its message or wait for memory, which also leaves the cores free for heartbeats.
// The others queue for a slot, holding nothing.
type pool struct {
	limit, used       int64
	slots, queueLimit int
	// stall is how long a client may receive nothing, while others wait, before it is dropped.
	stall time.Duration

	// active has the slots, and queue waits for them. The oldest is first in each.
	active, queue []*Reservation
	// changed, if anyone waits for memory, is closed when they should look again.
	changed  chan struct{}
	trackers map[*SendTracker]struct{}
	swept    time.Time
}

// fits reports whether r may grow to so many bytes. The oldest active reservation may pass the
// limit, so that reservations which each hold a part of the pool cannot deadlock. A pool thus holds
// at most its limit and one message.
func (p *pool) fits(r *Reservation, bytes int64) bool {
	others := p.used - r.reserved
	return others+bytes <= p.limit || r == p.active[0] && others <= p.limit
}

func (p *pool) hasSlot() bool { return len(p.active) < p.slots }

func (p *pool) resize(r *Reservation, bytes int64) {
	if bytes < r.reserved {
		p.wake()
	}
	p.used = p.used + bytes - r.reserved
	r.reserved = bytes
}

// enqueue puts the responses to writes first, since their clients cannot ask again.
func (p *pool) enqueue(r *Reservation) {
	at := len(p.queue)
	if r.committed {
		if first := slices.IndexFunc(p.queue, func(other *Reservation) bool { return !other.committed }); first >= 0 {
			at = first
		}
	}
	p.queue = slices.Insert(p.queue, at, r)
}

// leave takes r from its slot or from the queue, and gives a free slot to the next in the queue.
func (p *pool) leave(r *Reservation) {
	if i := slices.Index(p.active, r); i >= 0 {
		p.active = slices.Delete(p.active, i, i+1)
		p.wake()
	} else if i := slices.Index(p.queue, r); i >= 0 {
		p.queue = slices.Delete(p.queue, i, i+1)
	}
	if len(p.queue) > 0 && p.hasSlot() {
		next := p.queue[0]
		p.queue[0] = nil
		p.queue = p.queue[1:]
		p.active = append(p.active, next)
		close(next.turn)
	}
}

func (p *pool) wake() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}
