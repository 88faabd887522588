package admission

import (
	"context"
	"errors"
	"time"
)

// errNoSlot makes a response drop what it has, and start again when it has a seat.
var errNoSlot = errors.New("the lane has no free seat")

// Reservation is the memory of one call's message. One goroutine uses it at a time.
// A nil Reservation allows everything, for the member's own reads.
type Reservation struct {
	budget *Budget
	// It starts in home, and outgrows it for beyond.
	firstPool, largePool *pool
	streaming, committed bool

	// ctx is that of the Run in progress. It leads to the call's connection and all that is
	// queued there, so a reservation that kept it would keep a dropped message from being collected.
	ctx                      context.Context
	scanned, nextCheck, held int64
	probing                  bool
	wanted                   *pool // the one that had no seat

	pool     *pool // nil while it is small
	reserved int64
	turn     chan struct{} // closed when it is given a seat
}

type reservationKey struct{}

// ForCall gives a call a reservation for its response.
func (b *Budget) ForCall(ctx context.Context) (context.Context, *Reservation) {
	c := &Reservation{budget: b, firstPool: &b.ordinary, largePool: &b.large}
	return context.WithValue(ctx, reservationKey{}, c), c
}

// ForStream gives a stream a reservation for one response after another. It is never refused as busy.
func (b *Budget) ForStream(ctx context.Context) (context.Context, *Reservation) {
	c := &Reservation{budget: b, firstPool: &b.streamed, largePool: &b.large, streaming: true}
	return context.WithValue(ctx, reservationKey{}, c), c
}

// ForRequest runs decode, which makes so many bytes, when there is room and a core for it.
func (b *Budget) ForRequest(ctx context.Context, bytes int64, decode func()) (*Reservation, error) {
	if bytes <= Small {
		decode()
		return nil, nil
	}
	c := &Reservation{budget: b, firstPool: &b.requests, largePool: &b.requests}
	if !c.Reserve(bytes) {
		if err := c.Run(ctx, func() error { return c.Use(0, bytes) }); err != nil {
			return nil, err
		}
	}
	b.decoding <- struct{}{}
	defer func() { <-b.decoding }()
	decode()
	return c, nil
}

// From returns the reservation that ctx was given, or nil.
func From(ctx context.Context) *Reservation {
	c, _ := ctx.Value(reservationKey{}).(*Reservation)
	return c
}

// Commit says that the response is to a write that has taken effect. No queue is too long for it.
func (c *Reservation) Commit() {
	if c != nil {
		c.committed = true
	}
}

// Run gives up what the reservation holds, and has build make a message. build
// reports to Use, and returns its error having kept nothing; it may then be run
// again. If Run succeeds, the reservation holds the message's memory until Release.
func (c *Reservation) Run(ctx context.Context, build func() error) error {
	if c == nil {
		return build()
	}
	if c.Release(); c.streaming {
		if err := c.startProbe(ctx); err != nil {
			return err
		}
	}
	defer func() { c.ctx = nil }()
	for c.ctx = ctx; ; {
		c.scanned, c.nextCheck, c.held = 0, scanStep, 0
		err := build()
		if c.endProbe(); err == nil {
			c.settle()
			return nil
		}
		if c.Release(); errors.Is(err, errNoSlot) {
			err = c.awaitSlot()
		}
		if err != nil {
			return err
		}
	}
}

// startProbe has streams take turns, while their lane is crowded, at finding out
// whether they need it. That may cost a large value each, and thousands wake together.
func (c *Reservation) startProbe(ctx context.Context) error {
	c.budget.mu.Lock()
	crowded := !c.firstPool.hasSlot()
	c.budget.mu.Unlock()
	if !crowded {
		return nil
	}
	select {
	case c.budget.probing <- struct{}{}:
		c.probing = true
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Reservation) endProbe() {
	if c.probing {
		<-c.budget.probing
		c.probing = false
	}
}

// Use notes bytes that were read, and a change in those kept. It may wait for memory.
func (c *Reservation) Use(scanned, held int64) error {
	if c == nil {
		return nil
	}
	c.scanned, c.held = c.scanned+scanned, c.held+held
	if c.scanned <= c.nextCheck && c.held <= max(c.reserved, Small) {
		return nil
	}
	return c.grow()
}

// Reserve holds bytes until Release, if that takes no wait. The reservation must hold nothing.
func (c *Reservation) Reserve(bytes int64) bool {
	if c == nil || bytes <= Small {
		return true
	}
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	if c.firstPool.used+bytes > c.firstPool.limit {
		return false
	}
	c.pool = c.firstPool
	c.pool.resize(c, bytes)
	return true
}

// Holds reports whether the message is in a lane.
func (c *Reservation) Holds() bool { return c != nil && c.pool != nil }

// Release gives up all that the reservation holds.
func (c *Reservation) Release() {
	if c.Holds() {
		c.budget.mu.Lock()
		defer c.budget.mu.Unlock()
		c.leave()
	}
}

func (c *Reservation) leave() {
	if c.pool != nil {
		c.pool.resize(c, 0)
		c.pool.leave(c)
		c.pool = nil
	}
}

// settle keeps the memory of a finished message, and gives up its seat.
func (c *Reservation) settle() {
	if c.pool == nil || c.held <= Small {
		c.Release()
		return
	}
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	c.pool.resize(c, c.held)
	c.pool.leave(c)
}

func (c *Reservation) grow() error {
	if err := c.ctx.Err(); err != nil {
		return err
	}
	if c.held > c.budget.Response {
		return ErrTooLarge
	}
	c.nextCheck = c.scanned + scanStep
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	if c.wanted = c.firstPool; c.pool == c.largePool || c.held > largeHeld || c.scanned > largeScanned {
		c.wanted = c.largePool
	}
	if c.pool != c.wanted {
		if !c.wanted.hasSlot() {
			return errNoSlot
		}
		c.endProbe()
		c.leave()
		c.pool, c.wanted.active = c.wanted, append(c.wanted.active, c)
	}
	if c.held <= max(c.reserved, Small) {
		return nil
	}
	return c.awaitMemory(min(c.held+min(c.held/4, scanStep), c.budget.Response))
}

// awaitMemory is called with the lock, which it gives up while it waits.
func (c *Reservation) awaitMemory(bytes int64) error {
	l := c.pool
	for since := time.Now(); !l.fits(c, bytes); {
		if err := c.ctx.Err(); err != nil {
			return err
		}
		if !c.streaming && time.Since(since) > waitTimeout {
			return ErrBusy
		}
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		changed, stalled := l.changed, l.sweep()
		c.budget.mu.Unlock()
		for _, d := range stalled {
			d.evict()
		}
		select {
		case <-changed:
		case <-time.After(sweepInterval):
		case <-c.ctx.Done():
		}
		c.budget.mu.Lock()
	}
	l.resize(c, bytes)
	return nil
}

func (c *Reservation) awaitSlot() (err error) {
	if !c.join() {
		return ErrBusy
	}
	var expired <-chan time.Time
	if !c.streaming {
		expired = time.After(waitTimeout)
	}
	select {
	case <-c.turn:
		return nil
	case <-expired:
		err = ErrBusy
	case <-c.ctx.Done():
		err = c.ctx.Err()
	}
	c.Release()
	return err
}

// join reports whether the queue had room.
func (c *Reservation) join() bool {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	l := c.wanted
	switch c.turn = make(chan struct{}); {
	case l.hasSlot():
		l.active = append(l.active, c)
		close(c.turn)
	case len(l.queue) < l.queueLimit || c.streaming || c.committed:
		l.enqueue(c)
	default:
		return false
	}
	c.pool = l
	return true
}
