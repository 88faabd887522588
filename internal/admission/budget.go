// Package admission shares out the memory and the cores that large messages take.
// It knows nothing of keys or of gRPC.
//
// A response's size is not known until it is built, so it starts with no reservation
// on anything, and a small one never takes a lock. One that grows moves into a
// lane, and on to the lane for large ones, so that it only ever waits behind
// its like. Its bytes count until its client has taken them.
package admission

import (
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// Small is the most that a message may hold outside the lanes.
	Small = 32 << 10
	// scanStep is the most that may be read outside the lanes, and between two looks at the context.
	scanStep = 1 << 20
	// Beyond these a response is large.
	largeHeld    = 8 << 20
	largeScanned = 32 << 20

	// patience is the longest that a call waits at one place. A stream waits for as long as its client does.
	waitTimeout = 20 * time.Second
)

// The refusals.
var (
	ErrBusy     = errors.New("too many large messages are waiting for memory")
	ErrTooLarge = errors.New("the message would take more than a quarter of the member's memory")
)

// Budget is one process's lanes. Any goroutine may use it.
type Budget struct {
	Limits
	// These have a token for each request that is being decoded, and for each stream that probes.
	decoding, probing chan struct{}

	// mu guards the lanes.
	mu                                  sync.Mutex
	ordinary, streamed, large, requests pool
}

// New returns a budget of which nothing is taken.
func New(l Limits) *Budget {
	return &Budget{
		Limits:   l,
		decoding: make(chan struct{}, l.Slots),
		probing:  make(chan struct{}, l.Slots),
		ordinary: pool{limit: l.Ordinary, slots: 2 * l.Slots, queueLimit: 8192, stall: 5 * time.Second},
		streamed: pool{limit: l.Streamed, slots: 2 * l.Slots, stall: 2 * time.Second},
		large:    pool{limit: l.Large, slots: l.Slots, queueLimit: 64, stall: 5 * time.Second},
		requests: pool{limit: l.Requests, slots: 1, queueLimit: 64},
	}
}

// lane is memory for messages of one kind. Only a reservation with a seat may wait
// for that memory, and seats are few, which also leaves the cores to heartbeats.
// The rest queue for a seat, holding nothing.
type pool struct {
	limit, used       int64
	slots, queueLimit int
	// stall is how long a client may take nothing while others wait.
	stall time.Duration

	active, queue []*Reservation // oldest first
	// changed, if anyone waits for memory, is closed when they should look again.
	changed  chan struct{}
	trackers map[*SendTracker]struct{}
	swept    time.Time
}

// fits lets the oldest seat pass the limit, so that reservations which each hold a
// part cannot wait for one another. A lane thus holds its limit and one message.
func (l *pool) fits(c *Reservation, bytes int64) bool {
	others := l.used - c.reserved
	return others+bytes <= l.limit || c == l.active[0] && others <= l.limit
}

func (l *pool) hasSlot() bool { return len(l.active) < l.slots }

func (l *pool) resize(c *Reservation, bytes int64) {
	if bytes < c.reserved {
		l.wake()
	}
	l.used, c.reserved = l.used+bytes-c.reserved, bytes
}

// enqueue puts the responses to writes first, since their clients cannot ask again.
func (l *pool) enqueue(c *Reservation) {
	at := len(l.queue)
	if c.committed {
		if first := slices.IndexFunc(l.queue, func(other *Reservation) bool { return !other.committed }); first >= 0 {
			at = first
		}
	}
	l.queue = slices.Insert(l.queue, at, c)
}

// leave takes c from its seat or from the queue.
func (l *pool) leave(c *Reservation) {
	if i := slices.Index(l.active, c); i >= 0 {
		l.active = slices.Delete(l.active, i, i+1)
		l.wake()
	} else if i := slices.Index(l.queue, c); i >= 0 {
		l.queue = slices.Delete(l.queue, i, i+1)
	}
	if len(l.queue) > 0 && l.hasSlot() {
		next := l.queue[0]
		l.queue[0], l.queue, l.active = nil, l.queue[1:], append(l.active, next)
		close(next.turn)
	}
}

func (l *pool) wake() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}
