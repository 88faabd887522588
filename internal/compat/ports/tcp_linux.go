package ports

import (
	"errors"
	"math"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// limitUnacknowledged sets TCP_USER_TIMEOUT. gRPC does that itself for a plain TCP connection, but
// cannot reach the socket under a *tls.Conn.
func limitUnacknowledged(conn net.Conn, userTimeout time.Duration) error {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	sys, err := tcp.SyscallConn()
	if err != nil {
		return err
	}
	failed := sys.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(min(userTimeout.Milliseconds(), math.MaxInt32)))
	})
	return errors.Join(failed, err)
}
