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

const lineKey = "hmetcd-relay-line"

// Lines is the gateway's calls in progress. Any goroutine may use it.
type Lines struct {
	last atomic.Uint64
	open sync.Map // of *Line, by its name
}

// Line is one call of the gateway's. It holds one response at a time.
type Line struct {
	lines *Lines
	name  string

	mu       sync.Mutex
	hangUp   func() // nil once it is closed or has hung up
	response proto.Message
	delivery *admission.Delivery
}

// Open returns the context for a call, whose line must be closed. hangUp drops its HTTP client.
func (ls *Lines) Open(ctx context.Context, hangUp func()) (context.Context, *Line) {
	l := &Line{lines: ls, name: strconv.FormatUint(ls.last.Add(1), 10), hangUp: hangUp}
	ls.open.Store(l.name, l)
	md, _ := metadata.FromOutgoingContext(ctx)
	md = metadata.Join(md)
	md.Set(lineKey, l.name) // in place of any that a header gave
	return metadata.NewOutgoingContext(ctx, md), l
}

// Find returns the line of a call that came through the pipe, or nil if that is closed.
func (ls *Lines) Find(ctx context.Context) *Line {
	for _, name := range metadata.ValueFromIncomingContext(ctx, lineKey) {
		if l, ok := ls.open.Load(name); ok {
			return l.(*Line)
		}
	}
	return nil
}

// Hand delivers a response that is not empty, and returns the one to send in its place.
func (l *Line) Hand(response proto.Message, reservation *admission.Reservation, done func()) proto.Message {
	l.mu.Lock()
	delivery, closed := reservation.Deliver(l.drop, done), l.hangUp == nil
	if !closed {
		l.response, l.delivery = response, delivery
	}
	l.mu.Unlock()
	if closed {
		delivery.Finish()
	}
	return response.ProtoReflect().New().Interface()
}

// Take returns the response that one from the pipe stands for, or nil. The caller finishes its delivery.
func (l *Line) Take(received proto.Message) (response proto.Message, _ *admission.Delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.response != nil && proto.Size(received) == 0 {
		response, l.response = l.response, nil
	}
	return response, l.delivery
}

func (l *Line) drop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hangUp != nil {
		l.hangUp()
		l.hangUp = nil
	}
}

// Close ends the call. Once it returns, hangUp is not called.
func (l *Line) Close() {
	l.lines.open.Delete(l.name)
	l.mu.Lock()
	delivery := l.delivery
	l.hangUp, l.response = nil, nil
	l.mu.Unlock()
	if delivery != nil {
		delivery.Finish()
	}
}
