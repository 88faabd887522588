// Package relay lets the gRPC server hand a response to the JSON gateway as it
// is. Through their pipe it would be copied three times, outside the budget,
// and a client that did not read could be dropped only with all the others.
// An empty response goes through the pipe in its place.
package relay

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/admission"
)

const callKey = "hmetcd-relay-line"

// Lines is the gateway's calls in progress. Any goroutine may use it.
type Calls struct {
	last atomic.Uint64
	open sync.Map // of *Line, by its name
}

// Line is one call of the gateway's. It holds one response at a time.
type Call struct {
	calls *Calls
	name  string

	mu       sync.Mutex
	hangUp   func() // nil once it is closed or has hung up
	response proto.Message
	tracker  *admission.SendTracker
}

// Open returns the context for a call, whose line must be closed. hangUp drops its HTTP client.
func (cs *Calls) Open(ctx context.Context, hangUp func()) (context.Context, *Call) {
	c := &Call{calls: cs, name: strconv.FormatUint(cs.last.Add(1), 10), hangUp: hangUp}
	cs.open.Store(c.name, c)
	md, _ := metadata.FromOutgoingContext(ctx)
	md = metadata.Join(md)
	md.Set(callKey, c.name) // in place of any that a header gave
	return metadata.NewOutgoingContext(ctx, md), c
}

// Find returns the line of a call that came through the pipe, or nil if that is closed.
func (cs *Calls) Find(ctx context.Context) *Call {
	for _, name := range metadata.ValueFromIncomingContext(ctx, callKey) {
		if c, ok := cs.open.Load(name); ok {
			return c.(*Call)
		}
	}
	return nil
}

// Hand delivers a response that is not empty, and returns the one to send in its place.
func (c *Call) Offer(response proto.Message, reservation *admission.Reservation, done func()) proto.Message {
	c.mu.Lock()
	tracker, closed := reservation.TrackSend(c.drop, done), c.hangUp == nil
	if !closed {
		c.response, c.tracker = response, tracker
	}
	c.mu.Unlock()
	if closed {
		tracker.Finish()
	}
	return response.ProtoReflect().New().Interface()
}

// Take returns the response that one from the pipe stands for, or nil. The caller finishes its delivery.
func (c *Call) Take(received proto.Message) (response proto.Message, _ *admission.SendTracker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.response != nil && proto.Size(received) == 0 {
		response, c.response = c.response, nil
	}
	return response, c.tracker
}

func (c *Call) drop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hangUp != nil {
		c.hangUp()
		c.hangUp = nil
	}
}

// Close ends the call. Once it returns, hangUp is not called.
func (c *Call) Close() {
	c.calls.open.Delete(c.name)
	c.mu.Lock()
	tracker := c.tracker
	c.hangUp, c.response = nil, nil
	c.mu.Unlock()
	if tracker != nil {
		tracker.Finish()
	}
}
