package rpc

import (
	"context"
	"runtime"
	"sync/atomic"

	"google.golang.org/protobuf/proto"
)

const (
	// crowd is the number of calls in progress beyond which new ones take turns.
	queueThreshold = streamWorkers
	// turnsPerCore is how many of those go in for each round of Go's run queue.
	turnsPerCore = 8
	// No budget counts a request while it waits here. So those beyond maxQueuedCalls
	// or maxWaitingBytes go straight on, to the limits that can refuse them.
	maxQueuedCalls  = 16384
	maxWaitingBytes = 8 << 10
)

// turnstile lets a crowd of calls in no faster than the cores serve them. Go's
// scheduler has no priorities, so thousands of runnable calls would keep the
// member's loop from its heartbeats and renewals for long enough to lose the lead.
//
// A turn lasts for one round of the run queue and not for the call, so calls
// that wait for something else keep nobody out.
type admissionQueue struct {
	calls atomic.Int64
	turns chan struct{}
}

func newAdmissionQueue() *admissionQueue {
	return &admissionQueue{turns: make(chan struct{}, turnsPerCore*runtime.GOMAXPROCS(0))}
}

// enter must be followed by leave, unless it fails.
func (t *admissionQueue) enter(ctx context.Context, request proto.Message) error {
	if n := t.calls.Add(1); n <= queueThreshold || n > maxQueuedCalls || proto.Size(request) > maxWaitingBytes {
		return nil
	}
	select {
	case t.turns <- struct{}{}:
		runtime.Gosched()
		<-t.turns
		return nil
	case <-ctx.Done():
		t.leave()
		return ctx.Err()
	}
}

func (t *admissionQueue) leave() { t.calls.Add(-1) }
