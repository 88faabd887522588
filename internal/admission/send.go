package admission

import (
	"sync"
	"sync/atomic"
	"time"
)

const sweepInterval = 250 * time.Millisecond

// Delivery is a reservation's message on its way to the client. Any goroutine may use it.
type SendTracker struct {
	budget       *Budget
	pool         *pool // nil for a small message
	hangUp, done func()
	once         sync.Once

	moved atomic.Bool
	// idle grows with each sweep, not with the clock, so that a pause of this process is not held against the client.
	idle time.Duration
}

// Deliver starts to watch the client take the message. If it takes nothing for
// long while others wait for its lane, hangUp must make the message's memory
// unreachable. done is called once: after that, or by Finish.
func (c *Reservation) TrackSend(hangUp, done func()) *SendTracker {
	d := &SendTracker{budget: c.budget, pool: c.pool, hangUp: hangUp, done: done}
	if d.pool != nil {
		d.budget.mu.Lock()
		defer d.budget.mu.Unlock()
		if d.pool.trackers == nil {
			d.pool.trackers = map[*SendTracker]struct{}{}
		}
		d.pool.trackers[d] = struct{}{}
	}
	return d
}

// Progress says that the client has taken some more.
func (d *SendTracker) Progress() { d.moved.Store(true) }

// Finish says that the message has been sent or dropped. It may be repeated.
func (d *SendTracker) Finish() { d.once.Do(d.end) }

func (d *SendTracker) evict() {
	d.once.Do(func() {
		d.hangUp()
		d.end()
	})
}

func (d *SendTracker) end() {
	if d.pool != nil {
		d.budget.mu.Lock()
		delete(d.pool.trackers, d)
		d.budget.mu.Unlock()
	}
	d.done()
}

// sweep is run by those who wait, and returns the deliveries that have stalled.
func (l *pool) sweep() (stalled []*SendTracker) {
	now := time.Now()
	if now.Sub(l.swept) < sweepInterval {
		return nil
	}
	l.swept = now
	for d := range l.trackers {
		if d.moved.Swap(false) {
			d.idle = 0
		} else if d.idle += sweepInterval; d.idle > l.stall {
			stalled = append(stalled, d)
		}
	}
	return stalled
}
