// Package relay lets the gRPC server hand a large response to the JSON gateway in memory, without
// encoding it. An empty response goes through their gRPC connection in its place.
//
// Through that connection the response would be copied three times, outside the memory budget. And
// all HTTP clients share the connection, so one that stopped reading could be dropped only with all
// the others.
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

// callKey is the gRPC metadata that carries a Call's name.
const callKey = "hmetcd-relay-line"

// Calls is the gateway's calls in progress. Any goroutine may use it.
type Calls struct {
	last atomic.Uint64
	open sync.Map // of *Call, by its name
}

// Call is one call of the gateway's, as both the gateway and the gRPC server see it. It holds one
// response at a time.
type Call struct {
	calls *Calls
	name  string

	mu       sync.Mutex
	hangUp   func() // nil once it is closed or has hung up
	response proto.Message
	tracker  *admission.SendTracker
}

// Open registers a call, which must be closed, and returns the context to make it with. hangUp must
// drop the call's HTTP client.
func (cs *Calls) Open(ctx context.Context, hangUp func()) (context.Context, *Call) {
	c := &Call{calls: cs, name: strconv.FormatUint(cs.last.Add(1), 10), hangUp: hangUp}
	cs.open.Store(c.name, c)
	md, _ := metadata.FromOutgoingContext(ctx)
	md = metadata.Join(md)
	md.Set(callKey, c.name) // in place of any that a header gave
	return metadata.NewOutgoingContext(ctx, md), c
}

// Find returns the call that a gRPC handler's context names, or nil if that has been closed. The
// caller must know that the context came from the gateway.
func (cs *Calls) Find(ctx context.Context) *Call {
	for _, name := range metadata.ValueFromIncomingContext(ctx, callKey) {
		if c, ok := cs.open.Load(name); ok {
			return c.(*Call)
		}
	}
	return nil
}

// Offer leaves a response, which must not be empty, for the gateway to take. It returns the empty
// one to send over gRPC in its place. done is called once the HTTP client has the response or is
// gone.
func (c *Call) Offer(response proto.Message, reservation *admission.Reservation, done func()) proto.Message {
	c.mu.Lock()
	tracker := reservation.TrackSend(c.drop, done)
	closed := c.hangUp == nil
	if !closed {
		c.response = response
		c.tracker = tracker
	}
	c.mu.Unlock()
	if closed {
		tracker.Finish()
	}
	return response.ProtoReflect().New().Interface()
}

// Take returns the response that one received over gRPC stands for, or nil if that is a real one.
// The caller finishes the tracker once it has written the response.
func (c *Call) Take(received proto.Message) (response proto.Message, _ *admission.SendTracker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.response != nil && proto.Size(received) == 0 {
		response = c.response
		c.response = nil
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
	c.hangUp = nil
	c.response = nil
	c.mu.Unlock()
	if tracker != nil {
		tracker.Finish()
	}
}
