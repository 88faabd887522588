package admission

import (
	"context"
	"errors"
	"time"
)

// errNoSlot makes a response drop what it has built, and start again when it has a slot.
var errNoSlot = errors.New("the memory pool has no free slot")

// Reservation is the memory that one call's message holds in a pool. One goroutine uses it at a
// time. A nil Reservation allows everything, which is what the member's own reads have.
type Reservation struct {
	budget *Budget
	// A message reserves in firstPool, and moves to largePool if it becomes large.
	firstPool, largePool *pool
	// streaming says that it is a stream's, which waits without a timeout. committed is set by
	// Commit.
	streaming, committed bool

	// ctx is that of the Run in progress, and nil otherwise. It refers to the call's connection and
	// all that is queued there, so keeping it would keep a dropped message from being collected.
	ctx                      context.Context
	scanned, nextCheck, held int64
	probing                  bool
	wanted                   *pool // the one that had no free slot

	pool     *pool // nil while it is small
	reserved int64
	turn     chan struct{} // closed when it is given a slot
}

type reservationKey struct{}

// ForCall returns a reservation for a call's response, and a context that carries it.
func (b *Budget) ForCall(ctx context.Context) (context.Context, *Reservation) {
	r := &Reservation{budget: b, firstPool: &b.ordinary, largePool: &b.large}
	return context.WithValue(ctx, reservationKey{}, r), r
}

// ForStream is ForCall for a stream, whose reservation serves one response after another. It never
// fails with ErrBusy.
func (b *Budget) ForStream(ctx context.Context) (context.Context, *Reservation) {
	r := &Reservation{budget: b, firstPool: &b.streamed, largePool: &b.large, streaming: true}
	return context.WithValue(ctx, reservationKey{}, r), r
}

// ForRequest runs decode, which allocates so many bytes, once there is memory and a core for it.
// The caller releases the reservation, which is nil for a small request.
func (b *Budget) ForRequest(ctx context.Context, bytes int64, decode func()) (*Reservation, error) {
	if bytes <= Small {
		decode()
		return nil, nil
	}
	r := &Reservation{budget: b, firstPool: &b.requests, largePool: &b.requests}
	if !r.Reserve(bytes) {
		if err := r.Run(ctx, func() error { return r.Use(0, bytes) }); err != nil {
			return nil, err
		}
	}
	b.decoding <- struct{}{}
	defer func() { <-b.decoding }()
	decode()
	return r, nil
}

// From returns the reservation that ctx was given, or nil.
func From(ctx context.Context) *Reservation {
	r, _ := ctx.Value(reservationKey{}).(*Reservation)
	return r
}

// Commit says that the response is to a write that has taken effect. It then goes ahead of reads in
// a pool's queue, and is let in however long that is.
func (r *Reservation) Commit() {
	if r != nil {
		r.committed = true
	}
}

// Run releases what the reservation holds, and calls build to make a message. build must report its
// memory to Use. If Use fails, build must drop what it has made and return that error, and may then
// be called again. If Run succeeds, the reservation holds the message's memory until Release.
func (r *Reservation) Run(ctx context.Context, build func() error) error {
	if r == nil {
		return build()
	}
	r.Release()
	if r.streaming {
		if err := r.startProbe(ctx); err != nil {
			return err
		}
	}
	defer func() { r.ctx = nil }()
	for r.ctx = ctx; ; {
		r.scanned = 0
		r.nextCheck = scanStep
		r.held = 0
		err := build()
		r.endProbe()
		if err == nil {
			r.settle()
			return nil
		}
		r.Release()
		if errors.Is(err, errNoSlot) {
			err = r.awaitSlot()
		}
		if err != nil {
			return err
		}
	}
}

// startProbe makes streams take turns, while their pool has no free slot, at finding out whether
// they need one. That may read a large value each, and thousands of streams can wake together.
func (r *Reservation) startProbe(ctx context.Context) error {
	r.budget.mu.Lock()
	crowded := !r.firstPool.hasSlot()
	r.budget.mu.Unlock()
	if !crowded {
		return nil
	}
	select {
	case r.budget.probing <- struct{}{}:
		r.probing = true
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *Reservation) endProbe() {
	if r.probing {
		<-r.budget.probing
		r.probing = false
	}
}

// Use reports that scanned more bytes were read, and that the message's size changed by held. It
// may wait for memory.
func (r *Reservation) Use(scanned, held int64) error {
	if r == nil {
		return nil
	}
	r.scanned = r.scanned + scanned
	r.held = r.held + held
	if r.scanned <= r.nextCheck && r.held <= max(r.reserved, Small) {
		return nil
	}
	return r.grow()
}

// Reserve holds bytes until Release, and reports false if it would have to wait for them. The
// reservation must hold nothing yet.
func (r *Reservation) Reserve(bytes int64) bool {
	if r == nil || bytes <= Small {
		return true
	}
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	if r.firstPool.used+bytes > r.firstPool.limit {
		return false
	}
	r.pool = r.firstPool
	r.pool.resize(r, bytes)
	return true
}

// Holds reports whether the reservation is in a pool.
func (r *Reservation) Holds() bool { return r != nil && r.pool != nil }

// Release gives up all that the reservation holds.
func (r *Reservation) Release() {
	if r.Holds() {
		r.budget.mu.Lock()
		defer r.budget.mu.Unlock()
		r.leave()
	}
}

func (r *Reservation) leave() {
	if r.pool != nil {
		r.pool.resize(r, 0)
		r.pool.leave(r)
		r.pool = nil
	}
}

// settle keeps the memory of a finished message, and gives up its slot.
func (r *Reservation) settle() {
	if r.pool == nil || r.held <= Small {
		r.Release()
		return
	}
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	r.pool.resize(r, r.held)
	r.pool.leave(r)
}

func (r *Reservation) grow() error {
	if err := r.ctx.Err(); err != nil {
		return err
	}
	if r.held > r.budget.Response {
		return ErrTooLarge
	}
	r.nextCheck = r.scanned + scanStep
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	r.wanted = r.firstPool
	if r.pool == r.largePool || r.held > largeHeld || r.scanned > largeScanned {
		r.wanted = r.largePool
	}
	if r.pool != r.wanted {
		if !r.wanted.hasSlot() {
			return errNoSlot
		}
		r.endProbe()
		r.leave()
		r.pool = r.wanted
		r.wanted.active = append(r.wanted.active, r)
	}
	if r.held <= max(r.reserved, Small) {
		return nil
	}
	return r.awaitMemory(min(r.held+min(r.held/4, scanStep), r.budget.Response))
}

// awaitMemory is called with the lock, which it gives up while it waits.
func (r *Reservation) awaitMemory(bytes int64) error {
	p := r.pool
	for since := time.Now(); !p.fits(r, bytes); {
		if err := r.ctx.Err(); err != nil {
			return err
		}
		if !r.streaming && time.Since(since) > waitTimeout {
			return ErrBusy
		}
		if p.changed == nil {
			p.changed = make(chan struct{})
		}
		changed := p.changed
		stalled := p.sweep()
		r.budget.mu.Unlock()
		for _, tracker := range stalled {
			tracker.evict()
		}
		select {
		case <-changed:
		case <-time.After(sweepInterval):
		case <-r.ctx.Done():
		}
		r.budget.mu.Lock()
	}
	p.resize(r, bytes)
	return nil
}

func (r *Reservation) awaitSlot() (err error) {
	if !r.join() {
		return ErrBusy
	}
	var expired <-chan time.Time
	if !r.streaming {
		expired = time.After(waitTimeout)
	}
	select {
	case <-r.turn:
		return nil
	case <-expired:
		err = ErrBusy
	case <-r.ctx.Done():
		err = r.ctx.Err()
	}
	r.Release()
	return err
}

// join takes a slot in the wanted pool or a place in its queue. It reports false if the queue is
// full.
func (r *Reservation) join() bool {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	p := r.wanted
	r.turn = make(chan struct{})
	switch {
	case p.hasSlot():
		p.active = append(p.active, r)
		close(r.turn)
	case len(p.queue) < p.queueLimit || r.streaming || r.committed:
		p.enqueue(r)
	default:
		return false
	}
	r.pool = p
	return true
}
