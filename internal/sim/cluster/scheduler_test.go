package cluster

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/loop"
)

// scheduler is a simulated member's request.Scheduler. Each call of a client runs the
// production services in a coroutine, which gives way where a goroutine would block.
// A call goes on right after the step that it waited for, so it sees the earliest view that it could.
type scheduler struct {
	w    *world
	loop loop.Loop
	// current is the call that is running, and waiting are the others, oldest first.
	current *call
	waiting []*call
	stopped bool
}

// call is a client's call, and what it waits for.
type call struct {
	resume func() (struct{}, bool)
	stop   func()
	yield  func(struct{}) bool

	done    <-chan struct{}
	expired *bool
}

// start runs a call until it first waits.
func (s *scheduler) start(body func()) {
	c := &call{}
	c.resume, c.stop = iter.Pull(func(yield func(struct{}) bool) {
		c.yield = yield
		body()
	})
	s.run(c)
}

func (s *scheduler) run(c *call) {
	outer := s.current
	s.current = c
	if _, waits := c.resume(); waits {
		s.waiting = append(s.waiting, c)
	}
	s.current = outer
}

// wake goes on with the calls whose wait is over. It follows each of the node's steps.
func (s *scheduler) wake() {
	var ready []*call
	s.waiting = slices.DeleteFunc(s.waiting, func(c *call) bool {
		over := *c.expired || isClosed(c.done)
		if over {
			ready = append(ready, c)
		}
		return over
	})
	for _, c := range ready {
		s.run(c)
	}
}

// stop ends every call with request.ErrStopped.
func (s *scheduler) stop() {
	s.stopped = true
	for _, c := range s.waiting {
		c.stop()
	}
	s.waiting = nil
}

// Stopped implements request.Scheduler.
func (s *scheduler) Stopped() bool { return s.stopped }

// Wait implements request.Scheduler. The simulator cancels no context.
func (s *scheduler) Wait(_ context.Context, done <-chan struct{}, timeout time.Duration) error {
	if s.stopped {
		return request.ErrStopped
	}
	if isClosed(done) {
		return nil
	}
	c, expired := s.current, new(bool)
	c.done, c.expired = done, expired
	if done == nil {
		// A goroutine may oversleep. Here it usually does, which spares a run thousands of attempts during an outage.
		timeout += s.w.within(simElection)
	}
	if timeout != 0 {
		s.loop.After(timeout, func() { *expired = true })
	}
	switch {
	case !c.yield(struct{}{}):
		return request.ErrStopped
	case isClosed(done):
		return nil
	}
	return request.ErrTimeout
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// simulatedDeadline is a context whose deadline is on the simulated clock.
type simulatedDeadline struct {
	context.Context
	at time.Time
}

func (c simulatedDeadline) Deadline() (time.Time, bool) { return c.at, true }
