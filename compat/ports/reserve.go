package ports

import (
	"errors"
	"net"
	"syscall"
)

// reservedFiles are kept from clients, for without files a member cannot write its log.
const reservedFiles = 256

var errNoFiles = errors.New("too many open files; raise the limit, or have clients share connections")

// inReserve counts on the kernel's giving out the lowest descriptor that is
// free. Counting connections instead would mean wrapping each of them.
func inReserve(conn net.Conn) (in bool) {
	var limit syscall.Rlimit
	sys, err := conn.(syscall.Conn).SyscallConn()
	if err == nil && syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		_ = sys.Control(func(fd uintptr) { in = uint64(fd) >= limit.Cur-min(reservedFiles, limit.Cur/4) })
	}
	return in
}
