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

// acceptPause is the wait after a failure to accept. Such a failure is a passing lack of memory or
// of file descriptors.
const acceptPause = 100 * time.Millisecond

// socket is one bound address, which a gRPC and an HTTP server may share. It starts to accept when
// one of them first asks for a connection. Until then, connections wait in the kernel's backlog.
type socket struct {
	listener      net.Listener
	flag, address string
	audience      audience
	// plain and secure say whether connections without and with TLS are served. grpc and http are
	// nil for a protocol that is not served. At least one of each pair is set.
	plain, secure bool
	grpc, http    *queue

	tls *tls.Config
	// userTimeout is how long data on a gRPC connection under TLS may go unacknowledged.
	userTimeout time.Duration
	rejected    *rejectionLog
	limiter     *connectionLimiter

	// open ends when the socket is closed. running counts the goroutine that accepts, and one for
	// each connection that no server has taken yet.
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
	s.grpc = add(g.grpc)
	s.http = add(g.http)
	return s
}

// configure gives the socket its TLS settings. It must precede the first Accept.
func (s *socket) configure(side *certs.Side, userTimeout time.Duration, rejected *rejectionLog) {
	s.userTimeout = userTimeout
	s.rejected = rejected
	switch {
	case s.http == nil:
		s.tls = side.Server(http2)
	case s.grpc == nil:
		s.tls = side.Server(http2, http1, http10)
	default:
		// gRPC's clients offer only HTTP/2, and other clients offer HTTP/1.1 too. So preferring
		// HTTP/1.1 leaves HTTP/2 to gRPC.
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

// serve routes a connection, and holds it until its server accepts it or closes.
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
	// This keeps a later Accept from starting the goroutine.
	s.start.Do(func() {})
	s.running.Wait()
}

// queue is the net.Listener of one of the servers that share a socket.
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
