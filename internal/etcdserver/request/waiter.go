// Package request is how the goroutine of a client's call gets work done by a
// member. The member's protocol state lives on its loop, which never blocks, so
// the types here post steps to the loop and block until the result is there: a
// Writer for a write's outcome, Views for a linearizable view, and a Reader for
// keys. An Authorizer checks the caller on the way. The package knows nothing of
// the form of etcd's responses.
package request

import (
	"context"
	"errors"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/loop"
)

// After either of these errors a write may still take effect.
var (
	// ErrTimeout says that a request was not answered in time.
	ErrTimeout = forwarder.ErrTimeout
	// ErrStopped says that the member stopped before it could answer.
	ErrStopped = errors.New("the member is stopping")
)

const (
	// LongestWait limits a request whatever its deadline, so that a write ends
	// while the old versions that its response needs are still kept.
	LongestWait = journal.DedupWindow - 5*time.Second
	// RetryPause separates the attempts of a call that waits for other nodes.
	RetryPause = 10 * time.Millisecond
)

// DefaultTimeout is etcd's timeout for a request that has no deadline of its own.
func DefaultTimeout(electionTimeout time.Duration) time.Duration {
	return 5*time.Second + 2*electionTimeout
}

// Scheduler blocks and wakes the callers of this package. A real member's is
// Goroutines. The simulator has its own, so that a seed fixes when each request runs.
type Scheduler interface {
	// Wait returns nil once done is closed. Before that it returns ctx's error if
	// ctx ends, ErrStopped if the member stops, or ErrTimeout after a timeout that is not zero.
	Wait(ctx context.Context, done <-chan struct{}, timeout time.Duration) error
	// Stopped reports whether the member has begun to stop.
	Stopped() bool
}

// Goroutines is the Scheduler that blocks the calling goroutine. The channel is closed when the member stops.
type Goroutines <-chan struct{}

// Wait implements Scheduler.
func (stopped Goroutines) Wait(ctx context.Context, done <-chan struct{}, timeout time.Duration) error {
	var expired <-chan time.Time
	if timeout != 0 {
		expired = time.After(timeout)
	}
	select {
	case <-done:
		return nil
	case <-expired:
		return ErrTimeout
	case <-ctx.Done():
		return ctx.Err()
	case <-stopped:
		return ErrStopped
	}
}

// Stopped implements Scheduler.
func (stopped Goroutines) Stopped() bool {
	select {
	case <-stopped:
		return true
	default:
		return false
	}
}

// Waiter has the ways in which a request waits for the loop or for the cluster.
type Waiter struct {
	loop      loop.Loop
	scheduler Scheduler
	timeout   time.Duration
}

// NewWaiter gives a request that has no deadline the default timeout.
func NewWaiter(l loop.Loop, s Scheduler, electionTimeout time.Duration) *Waiter {
	return &Waiter{loop: l, scheduler: s, timeout: DefaultTimeout(electionTimeout)}
}

// deadline is when a request that starts to wait now is given up.
func (w *Waiter) deadline(ctx context.Context) time.Time {
	now := w.loop.Now()
	if deadline, ok := ctx.Deadline(); ok {
		return now.Add(min(deadline.Sub(now), LongestWait))
	}
	return now.Add(w.timeout)
}

// Post queues a step on the loop, and does not wait for it.
func (w *Waiter) Post(step func()) { w.loop.Post(step) }

// RunStep runs a step on the loop and waits for it. If it fails, the step may still run later.
func (w *Waiter) RunStep(ctx context.Context, step func()) error {
	done := make(chan struct{})
	w.loop.Post(func() {
		step()
		close(done)
	})
	return w.scheduler.Wait(ctx, done, w.timeout)
}

// Wait blocks until done is closed, ctx ends or the member stops. It has no timeout of its own.
func (w *Waiter) Wait(ctx context.Context, done <-chan struct{}) error {
	return w.scheduler.Wait(ctx, done, 0)
}

// Retry repeats attempt until it says that its result is final, or the request's time is up.
func (w *Waiter) Retry(ctx context.Context, attempt func() (final bool, err error)) error {
	var deadline time.Time
	for {
		if final, err := attempt(); final {
			return err
		}
		if deadline.IsZero() {
			deadline = w.deadline(ctx)
		}
		if err := w.scheduler.Wait(ctx, nil, RetryPause); !errors.Is(err, ErrTimeout) {
			return err
		}
		if w.loop.Now().After(deadline) {
			return ErrTimeout
		}
	}
}

// Until polls until a condition holds, or the request's time is up.
func (w *Waiter) Until(ctx context.Context, holds func() bool) error {
	return w.Retry(ctx, func() (bool, error) { return holds(), nil })
}
