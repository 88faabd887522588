// Package simloop runs the loops of many nodes on one goroutine and a simulated clock.
package simloop

import (
	"container/heap"
	"math/rand/v2"
	"time"
)

var simulatedEpoch = time.Unix(1_800_000_000, 0)

// Simulator runs any number of loops on the caller's goroutine, on a clock
// that jumps from one event to the next. The same seed gives the same run.
type Simulator struct {
	rand   *rand.Rand
	now    time.Duration // since simulatedEpoch
	events eventHeap
	serial uint64
}

// New returns a simulator that draws the durations of jobs from r.
func New(r *rand.Rand) *Simulator { return &Simulator{rand: r} }

// Now is the simulated time.
func (s *Simulator) Now() time.Time { return simulatedEpoch.Add(s.now) }

// After schedules an event that belongs to no node.
func (s *Simulator) After(d time.Duration, run func()) {
	s.serial++
	heap.Push(&s.events, &event{at: s.now + max(d, 0), serial: s.serial, run: run})
}

// Run lets d pass.
func (s *Simulator) Run(d time.Duration) {
	s.RunUntil(d, func() bool { return false })
}

// RunUntil runs events until reached holds, and reports whether that took no
// more than limit.
func (s *Simulator) RunUntil(limit time.Duration, reached func() bool) bool {
	end := s.now + limit
	for !reached() {
		if len(s.events) == 0 || s.events[0].at > end {
			s.now = end
			return false
		}
		e := heap.Pop(&s.events).(*event)
		s.now = e.at
		e.run()
	}
	return true
}

// NewLoop returns a loop for one node, from a start until its next crash or shutdown.
func (s *Simulator) NewLoop() *Loop { return &Loop{sim: s} }

// Loop is a loop.Loop of a Simulator.
type Loop struct {
	// ClockError is how far Wall is ahead of the true time. It may change at any time.
	ClockError time.Duration

	sim     *Simulator
	stopped bool
}

// Stop drops the loop's steps and the jobs that have not run, as a crash does.
func (l *Loop) Stop() { l.stopped = true }

// Now implements loop.Loop.
func (l *Loop) Now() time.Time { return l.sim.Now() }

// Wall implements loop.Loop.
func (l *Loop) Wall() time.Time { return l.sim.Now().Add(l.ClockError) }

// Post implements loop.Loop.
func (l *Loop) Post(step func()) { l.After(0, step) }

// After implements loop.Loop.
func (l *Loop) After(d time.Duration, step func()) {
	l.sim.After(d, func() {
		if !l.stopped {
			step()
		}
	})
}

// Go implements loop.Loop. Steps, other jobs and crashes can fall both before the
// job and between it and done.
func (l *Loop) Go(job, done func()) {
	l.After(l.sim.jobDelay(), func() {
		job()
		l.After(l.sim.jobDelay(), done)
	})
}

// jobDelay returns a random delay. It is usually short, and now and then as long as a stall of a disk.
func (s *Simulator) jobDelay() time.Duration {
	longest := time.Millisecond
	if s.rand.IntN(100) == 0 {
		longest = 50 * time.Millisecond
	}
	return time.Duration(s.rand.Int64N(int64(longest)))
}

type event struct {
	at     time.Duration
	serial uint64 // keeps events of one instant in the order they were scheduled
	run    func()
}

type eventHeap []*event

func (h eventHeap) Len() int      { return len(h) }
func (h eventHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *eventHeap) Push(e any)   { *h = append(*h, e.(*event)) }

func (h eventHeap) Less(i, j int) bool {
	if h[i].at != h[j].at {
		return h[i].at < h[j].at
	}
	return h[i].serial < h[j].serial
}

func (h *eventHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return e
}
