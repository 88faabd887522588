package ports

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	http10 = "http/1.0"
	http1  = "http/1.1"
	http2  = "h2"

	// http2Start begins HTTP/2's preface, and no method of HTTP/1. tlsStart is the first byte of a
	// TLS handshake.
	http2Start = "PRI"
	tlsStart   = "\x16"

	// silenceTimeout is how long a new connection may send nothing. It is as long as gRPC's
	// default, because pools connect well before they have a request.
	silenceTimeout   = 2 * time.Minute
	handshakeTimeout = 10 * time.Second
)

// route does a connection's TLS handshake, if it has one, and returns the listener that it is for.
// HTTP/2 goes to gRPC and anything else to HTTP, where the socket serves both.
func (s *socket) route(raw net.Conn) (_ net.Conn, to *queue, err error) {
	var start string
	if s.plain && (s.secure || (s.grpc != nil && s.http != nil)) {
		if start, err = peek(raw); err != nil {
			return nil, nil, err
		}
	}
	if s.plain && (!s.secure || !strings.HasPrefix(start, tlsStart)) {
		return raw, s.queueFor(start == http2Start), nil
	}

	ctx, cancel := context.WithTimeout(s.open, handshakeTimeout)
	defer cancel()
	conn := tls.Server(raw, s.tls)
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, nil, err
	}
	to = s.queueFor(conn.ConnectionState().NegotiatedProtocol == http2)
	if to == s.grpc {
		err = limitUnacknowledged(raw, s.userTimeout)
	}
	return conn, to, err
}

// queueFor returns the listener for a protocol, or the only one that the socket has.
func (s *socket) queueFor(isHTTP2 bool) *queue {
	if isHTTP2 {
		return cmp.Or(s.grpc, s.http)
	}
	return cmp.Or(s.http, s.grpc)
}

// peek waits for enough bytes to tell the protocols apart, and returns them while leaving them
// unread.
func peek(conn net.Conn) (start string, err error) {
	sys, err := conn.(syscall.Conn).SyscallConn()
	if err := cmp.Or(err, conn.SetReadDeadline(time.Now().Add(silenceTimeout))); err != nil {
		return "", err
	}
	failed := sys.Read(func(fd uintptr) (done bool) {
		var first [len(http2Start)]byte
		var n int
		n, _, err = unix.Recvfrom(int(fd), first[:], unix.MSG_PEEK)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return false
		case err != nil:
			return true
		case n == 0:
			err = io.EOF
			return true
		}
		start = string(first[:n])
		return n == len(first) || !strings.HasPrefix(http2Start, start)
	})
	return start, cmp.Or(failed, err, conn.SetReadDeadline(time.Time{}))
}
