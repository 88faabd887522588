package ports

import (
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	arrivalSweep = time.Second
	// A client whose large messages make no progress for stalledSweeps loses its connection, if
	// others are waiting.
	stalledSweeps = 5
)

var errTooMuchArriving = errors.New("the large requests that are arriving would take too much memory")

// ArrivalLimits bound the memory of the large requests that have begun to arrive. All are in bytes.
type ArrivalLimits struct {
	// Beyond Wait, which also counts the large writes being served, a connection that begins a
	// large request is not read until there is room. A connection that is in the middle of one must
	// be read on, and is dropped if it goes beyond Drop.
	Wait, Drop int64
	// Message is the largest request that gRPC receives.
	Message int64
}

// arrivals shares the memory of ArrivalLimits among connections, and queues those that find no
// room.
type arrivals struct {
	ArrivalLimits

	mu   sync.Mutex
	used int64
	// serving is the large writes that have arrived and are not answered yet.
	serving int64
	holders map[*pacedConn]struct{}
	queue   []*pacedConn // oldest first
}

// pacedConn is a client's connection as gRPC reads it. A Read blocks while the large messages that
// the client has begun do not fit in the limits.
type pacedConn struct {
	net.Conn
	arrivals *arrivals
	hangUp   func()
	// These belong to the goroutine that reads.
	frames  frames
	settled int64
	// received is that of frames, for others.
	received atomic.Int64

	// These are guarded by arrivals.mu.
	held, wanted int64
	turn         chan struct{}
	closed       bool
	lastReceived int64
	idleSweeps   int
}

func (a *arrivals) pace(conn net.Conn, hangUp func()) net.Conn {
	return &pacedConn{Conn: conn, arrivals: a, hangUp: hangUp, frames: frames{maxMessage: a.Message}}
}

// Read first charges the large messages that the previous Read began, and releases those that it
// completed. It does so before it blocks on the socket, so that an idle connection holds no more
// than is still arriving.
func (c *pacedConn) Read(p []byte) (int, error) {
	if pending := c.frames.pending; pending != c.settled {
		c.settled = pending
		if !c.arrivals.resize(c, pending) {
			return 0, errTooMuchArriving
		}
	}
	n, err := c.Conn.Read(p)
	c.frames.feed(p[:n])
	if c.settled > 0 {
		c.received.Store(c.frames.received)
	}
	return n, err
}

func (c *pacedConn) Close() error {
	a := c.arrivals
	a.mu.Lock()
	if i := slices.Index(a.queue, c); i >= 0 {
		a.queue = slices.Delete(a.queue, i, i+1)
		close(c.turn)
	}
	c.closed = true
	a.hold(c, 0)
	a.admit()
	a.mu.Unlock()
	return c.Conn.Close()
}

// resize may wait for c's turn. It reports false if c must be dropped.
func (a *arrivals) resize(c *pacedConn, bytes int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case c.closed:
	case c.held == 0:
		c.wanted = bytes
		c.turn = make(chan struct{})
		a.queue = append(a.queue, c)
		a.admit()
		if c.held == 0 {
			a.mu.Unlock()
			a.await(c)
			a.mu.Lock()
		}
	case bytes > c.held && a.used-c.held+bytes > a.Drop:
		return false
	default:
		a.hold(c, bytes)
		a.admit()
	}
	return true
}

func (a *arrivals) hold(c *pacedConn, bytes int64) {
	a.used = a.used - c.held + bytes
	c.held = bytes
	if bytes > 0 {
		a.holders[c] = struct{}{}
	} else {
		delete(a.holders, c)
	}
}

func (a *arrivals) serve(change int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.serving += change
	a.admit()
}

func (a *arrivals) admit() {
	for len(a.queue) > 0 {
		if taken := a.used + a.serving; taken > 0 && taken+a.queue[0].wanted > a.Wait {
			return
		}
		next := a.queue[0]
		a.queue[0] = nil
		a.queue = a.queue[1:]
		next.idleSweeps = 0
		a.hold(next, next.wanted)
		close(next.turn)
	}
}

func (a *arrivals) await(c *pacedConn) {
	for {
		select {
		case <-c.turn:
			return
		case <-time.After(arrivalSweep):
			for _, stalled := range a.sweep(c) {
				stalled.hangUp()
			}
		}
	}
}

// sweep is for the first in the queue, so that it counts seconds in which this process ran and someone waited.
func (a *arrivals) sweep(by *pacedConn) (stalled []*pacedConn) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.queue) == 0 || a.queue[0] != by {
		return nil
	}
	for c := range a.holders {
		if received := c.received.Load(); received != c.lastReceived {
			c.lastReceived = received
			c.idleSweeps = 0
		} else if c.idleSweeps++; c.idleSweeps >= stalledSweeps {
			stalled = append(stalled, c)
		}
	}
	return stalled
}
