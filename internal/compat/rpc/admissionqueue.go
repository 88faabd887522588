package rpc

import (
	"context"
	"runtime"
	"sync/atomic"

	"google.golang.org/protobuf/proto"
)

const (
	// queueThreshold is the number of calls in progress beyond which new ones queue.
	queueThreshold = streamWorkers
	// turnsPerCore is how many queued calls go on, for each core, in each round of Go's run queue.
	turnsPerCore = 8
	// No budget counts a request's memory while it waits here. So a call beyond maxQueuedCalls, or
	// larger than maxWaitingBytes, goes straight on to the limits that can refuse it.
	maxQueuedCalls  = 16384
	maxWaitingBytes = 8 << 10
)

// admissionQueue lets a flood of calls in no faster than the cores serve them. Go's scheduler has
// no priorities, so thousands of runnable calls would keep the member's loop from its heartbeats
// and renewals for long enough to lose the leadership.
//
// A call holds its turn for one round of Go's run queue, not until it ends. Calls that wait for
// something else therefore keep nobody out.
type admissionQueue struct {
	calls atomic.Int64
	turns chan struct{}
}

func newAdmissionQueue() *admissionQueue {
	return &admissionQueue{turns: make(chan struct{}, turnsPerCore*runtime.GOMAXPROCS(0))}
}

// enter waits for the call's turn, if it must queue. The caller must call leave afterwards, unless
// enter fails.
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
