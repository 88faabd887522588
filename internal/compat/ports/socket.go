package ports

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/hmetcd/hmetcd/internal/compat/certs"
)

// acceptPause follows a failure to accept, which is a lack of memory or of file descriptors that passes.
const acceptPause = 100 * time.Millisecond

// socket is one bound address. It accepts from when someone first asks for a
// connection, and until then the kernel's backlog holds those who call.
type socket struct {
	listener      net.Listener
	flag, address string
	audience      audience
	// One of each pair may be missing.
	plain, secure bool
	grpc, http    *queue

	tls *tls.Config
	// patience is how long data on a gRPC connection under TLS may go unacknowledged.
	userTimeout time.Duration
	rejected    *rejectionLog
	limiter     *connectionLimiter

	open    context.Context
	stop    context.CancelFunc
	start   sync.Once
	running sync.WaitGroup
}

func newSocket(l net.Listener, address string, g urlGroup) *socket {
	s := &socket{listener: l, flag: g.flag, address: address, audience: g.audience}
	s.open, s.stop = context.WithCancel(context.Background())
	add := func(to *[]net.Listener) *queue {
		if to == nil {
			return nil
		}
		q := &queue{socket: s, conns: make(chan net.Conn)}
		q.open, q.stop = context.WithCancel(s.open)
		*to = append(*to, q)
		return q
	}
	s.grpc, s.http = add(g.grpc), add(g.http)
	return s
}

func (s *socket) configure(side *certs.Side, userTimeout time.Duration, rejected *rejectionLog) {
	s.userTimeout, s.rejected = userTimeout, rejected
	switch {
	case s.http == nil:
		s.tls = side.Server(http2)
	case s.grpc == nil:
		s.tls = side.Server(http2, http1, http10)
	default:
		// gRPC's clients offer HTTP/2 alone, and the others offer both.
		s.tls = side.Server(http1, http2, http10)
	}
}

func (s *socket) accept() {
	for s.open.Err() == nil {
		switch conn, err := s.listener.Accept(); {
		case errors.Is(err, net.ErrClosed):
		case err != nil:
			s.rejected.note(s.listener.Addr(), err)
			time.Sleep(acceptPause)
		case !s.limiter.admit(conn, s.audience):
			s.rejected.note(conn.RemoteAddr(), errTooManyConnections)
			_ = conn.Close()
		default:
			s.running.Go(func() { s.serve(conn) })
		}
	}
}

// serve looks after a connection until it is accepted.
func (s *socket) serve(raw net.Conn) {
	spare := context.AfterFunc(s.open, func() { _ = raw.Close() })
	conn, to, err := s.route(raw)
	if !spare() {
		return
	}
	if err != nil {
		s.rejected.note(raw.RemoteAddr(), err)
		_ = raw.Close()
		return
	}
	select {
	case to.conns <- conn:
	case <-to.open.Done():
		_ = raw.Close()
	}
}

func (s *socket) close() {
	s.stop()
	_ = s.listener.Close() // It may be closed already.
	s.start.Do(func() {})
	s.running.Wait()
}

// queue is the listener of one of the servers that share a socket.
type queue struct {
	socket *socket
	conns  chan net.Conn
	open   context.Context
	stop   context.CancelFunc
}

func (q *queue) Addr() net.Addr { return q.socket.listener.Addr() }

func (q *queue) Accept() (net.Conn, error) {
	s := q.socket
	s.start.Do(func() { s.running.Go(s.accept) })
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.open.Done():
		return nil, net.ErrClosed
	}
}

// Close releases the address if no other queue is open on it.
func (q *queue) Close() error {
	q.stop()
	if s := q.socket; s.grpc.closed() && s.http.closed() {
		s.close()
	}
	return nil
}

func (q *queue) closed() bool { return q == nil || q.open.Err() != nil }
