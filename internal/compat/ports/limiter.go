package ports

import (
	"errors"
	"math"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// reservedFiles are kept from clients whoever has the rest, for without files a member cannot write its log.
	reservedFiles = 256
	// Half of the descriptors are the engine's. The other half has these for peers, and these for monitors.
	peerFiles, monitorFiles = 64, 16
	// recountPause keeps a crowd that is turned away from costing a recount each.
	recountPause = 20 * time.Millisecond
)

var errTooManyConnections = errors.New("too many connections; raise the limit on open files or on memory, or have clients share connections")

// census counts the connections of clients and monitors. It learns that one
// has closed by asking it, since a wrapper would hide the socket from gRPC.
type connectionLimiter struct {
	// most is what the memory allows.
	maxConnections int64

	mu        sync.Mutex
	admitted  []syscall.RawConn
	stillOpen int // at the last count
	counted   time.Time
}

// admit reports whether a connection may stay.
func (c *connectionLimiter) admit(conn net.Conn, who audience) bool {
	if who == forPeers {
		return true
	}
	var limit syscall.Rlimit
	sys, err := conn.(syscall.Conn).SyscallConn()
	if err != nil || syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return false
	}
	files := int64(min(limit.Cur, math.MaxInt32))
	room := min(max(files/2-peerFiles-monitorFiles, files/8), c.maxConnections)
	if who == forMonitors {
		room += monitorFiles
	} else if inReserve(sys, files) {
		return false
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if n := len(c.admitted); n > 2*c.stillOpen || int64(n) >= room && time.Since(c.counted) > recountPause {
		c.admitted = slices.DeleteFunc(c.admitted, func(sys syscall.RawConn) bool { return sys.Control(func(uintptr) {}) != nil })
		c.stillOpen, c.counted = len(c.admitted), time.Now()
	}
	if int64(len(c.admitted)) >= room {
		return false
	}
	c.admitted = append(c.admitted, sys)
	return true
}

// inReserve counts on the kernel's giving out the lowest descriptor that is free.
func inReserve(sys syscall.RawConn, files int64) (in bool) {
	_ = sys.Control(func(fd uintptr) { in = int64(fd) >= files-min(reservedFiles, files/4) })
	return in
}
