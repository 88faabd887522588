package peer

import (
	"context"
	"sync"
)

const (
	outboxBytes = 64 << 20
	inboxBytes  = 4 << 20
)

// outbox holds the messages that a link has not yet begun to send.
type outbox struct {
	filled chan struct{} // has a token if messages is not empty

	mu       sync.Mutex
	messages []message
	bytes    int
}

// put reports whether there was room. An empty outbox has room for anything.
func (o *outbox) put(m message) bool {
	o.mu.Lock()
	first := len(o.messages) == 0
	fits := first || o.bytes+m.cost() <= outboxBytes
	if fits {
		o.messages = append(o.messages, m)
		o.bytes += m.cost()
	}
	o.mu.Unlock()
	if first {
		select {
		case o.filled <- struct{}{}:
		default:
		}
	}
	return fits
}

// take empties the outbox and returns its messages. earlier is a result that the caller has finished
// with, whose memory the outbox reuses.
func (o *outbox) take(earlier []message) []message {
	o.mu.Lock()
	defer o.mu.Unlock()
	messages := o.messages
	o.messages = earlier[:0]
	o.bytes = 0
	return messages
}

func (o *outbox) empty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.messages) == 0
}

// inbox bounds the bytes of the messages that are posted to the loop and have not been handled yet.
// A batch may enter whenever the total is below the limit, however large it is, so a large message
// cannot starve.
type inbox struct {
	mu    sync.Mutex
	bytes int
	// room is set while anyone waits, and is closed when bytes falls below the limit.
	room chan struct{}
}

func (in *inbox) enter(ctx context.Context, bytes int) error {
	for {
		in.mu.Lock()
		if in.bytes < inboxBytes {
			in.bytes += bytes
			in.mu.Unlock()
			return nil
		}
		if in.room == nil {
			in.room = make(chan struct{})
		}
		room := in.room
		in.mu.Unlock()
		select {
		case <-room:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (in *inbox) leave(bytes int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.bytes -= bytes
	if in.bytes < inboxBytes && in.room != nil {
		close(in.room)
		in.room = nil
	}
}
