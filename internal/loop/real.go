package loop

import (
	"sync"
	"sync/atomic"
	"time"
)

// spareWorkers is how many goroutines wait for the next job. A reused
// goroutine has already grown the stack that a job needs.
const spareWorkers = 8

// Real is a Loop that runs on a goroutine and the system's clock. It does not bound its queue of
// steps, so each caller must limit what it has outstanding.
type Real struct {
	// origin is where the grid of Grain starts.
	origin time.Time

	mu      sync.Mutex
	queue   []func()    // guarded by mu
	stopped atomic.Bool // set under mu

	wake    chan struct{}
	spare   chan task
	done    chan struct{}
	running sync.WaitGroup
}

type task struct{ job, done func() }

// NewReal returns a loop that queues steps until Start, so that its owner can
// set up the state that they use.
func NewReal() *Real {
	return &Real{origin: time.Now(), wake: make(chan struct{}, 1), spare: make(chan task), done: make(chan struct{})}
}

// Start begins to run steps.
func (l *Real) Start() {
	l.running.Go(l.runSteps)
	for range spareWorkers {
		l.running.Go(l.runJobs)
	}
}

// Stop drops the queued steps and waits for the running step and all jobs.
// It must not be called from a step or a job.
func (l *Real) Stop() {
	l.mu.Lock()
	if !l.stopped.Swap(true) {
		l.queue = nil
		close(l.done)
	}
	l.mu.Unlock()
	l.running.Wait()
}

// Now implements Loop.
func (l *Real) Now() time.Time { return time.Now() }

// Wall implements Loop. The result has no monotonic reading, so the difference between two results
// shows it if the clock was set in between.
func (l *Real) Wall() time.Time { return time.Now().Round(0) }

// Post implements Loop.
func (l *Real) Post(step func()) {
	l.mu.Lock()
	first := len(l.queue) == 0
	if !l.stopped.Load() {
		l.queue = append(l.queue, step)
	}
	l.mu.Unlock()
	if first {
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
}

// After implements Loop.
func (l *Real) After(d time.Duration, step func()) {
	if d > 0 && d%Grain == 0 {
		since := time.Since(l.origin)
		d = (since + d).Round(Grain) - since
	}
	time.AfterFunc(d, func() { l.Post(step) })
}

// Go implements Loop.
func (l *Real) Go(job, done func()) {
	t := task{job, done}
	select {
	case l.spare <- t:
	default:
		l.running.Go(func() { l.run(t) })
	}
}

func (l *Real) run(t task) {
	t.job()
	l.Post(t.done)
}

func (l *Real) runJobs() {
	for {
		select {
		case t := <-l.spare:
			l.run(t)
		case <-l.done:
			return
		}
	}
}

func (l *Real) runSteps() {
	var steps []func()
	for {
		select {
		case <-l.wake:
		case <-l.done:
			return
		}
		l.mu.Lock()
		steps, l.queue = l.queue, steps[:0]
		l.mu.Unlock()
		for _, step := range steps {
			if l.stopped.Load() {
				return
			}
			step()
		}
		clear(steps)
	}
}
