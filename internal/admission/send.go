package admission

import (
	"sync"
	"sync/atomic"
	"time"
)

const sweepInterval = 250 * time.Millisecond

// SendTracker follows a reservation's message while the client receives it, so that a client that
// has stalled can be dropped when others need the memory. Any goroutine may use it.
type SendTracker struct {
	budget       *Budget
	pool         *pool // nil for a small message
	hangUp, done func()
	once         sync.Once

	moved atomic.Bool
	// idle is how long the client has received nothing. It grows with each sweep and not with the
	// clock, so that a pause of this process is not held against the client.
	idle time.Duration
}

// TrackSend starts to follow the reservation's message. If the client receives nothing for long
// while others wait for the pool, hangUp is called, and must make the message's memory unreachable.
// done is called once: after hangUp, or by Finish.
func (r *Reservation) TrackSend(hangUp, done func()) *SendTracker {
	t := &SendTracker{budget: r.budget, pool: r.pool, hangUp: hangUp, done: done}
	if t.pool != nil {
		t.budget.mu.Lock()
		defer t.budget.mu.Unlock()
		if t.pool.trackers == nil {
			t.pool.trackers = map[*SendTracker]struct{}{}
		}
		t.pool.trackers[t] = struct{}{}
	}
	return t
}

// Progress says that the client has received some more of the message.
func (t *SendTracker) Progress() { t.moved.Store(true) }

// Finish says that the message has been sent or dropped. It may be repeated.
func (t *SendTracker) Finish() { t.once.Do(t.end) }

func (t *SendTracker) evict() {
	t.once.Do(func() {
		t.hangUp()
		t.end()
	})
}

func (t *SendTracker) end() {
	if t.pool != nil {
		t.budget.mu.Lock()
		delete(t.pool.trackers, t)
		t.budget.mu.Unlock()
	}
	t.done()
}

// sweep returns the sends that have stalled. The reservations that wait for memory call it, so
// nobody is dropped unless someone waits.
func (p *pool) sweep() (stalled []*SendTracker) {
	now := time.Now()
	if now.Sub(p.swept) < sweepInterval {
		return nil
	}
	p.swept = now
	for t := range p.trackers {
		if t.moved.Swap(false) {
			t.idle = 0
		} else if t.idle += sweepInterval; t.idle > p.stall {
			stalled = append(stalled, t)
		}
	}
	return stalled
}
