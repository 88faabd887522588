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
	// reservedFiles is how many of the last descriptors no client may take, whatever is using the
	// rest. Without descriptors a member cannot write its WAL.
	reservedFiles = 256
	// Half of the descriptors are for the storage engine. Of the other half, these are set aside
	// for peers and for monitors, and clients get the rest.
	peerFiles    = 64
	monitorFiles = 16
	// recountPause is the least time between two recounts at the limit, so that a flood of refused
	// connections does not cost a recount each.
	recountPause = 20 * time.Millisecond
)

var errTooManyConnections = errors.New("too many connections; raise the limit on open files or on memory, or have clients share connections")

// connectionLimiter bounds the connections of clients and monitors, over all of a node's sockets.
// It cannot wrap a connection to learn when it closes, since that would hide the socket from gRPC.
// So now and then it recounts, by asking each connection whether it is still open.
type connectionLimiter struct {
	// maxConnections is how many connections the member's memory allows.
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
		c.stillOpen = len(c.admitted)
		c.counted = time.Now()
	}
	if int64(len(c.admitted)) >= room {
		return false
	}
	c.admitted = append(c.admitted, sys)
	return true
}

// inReserve reports whether a connection's descriptor is one of the reserved ones. The kernel gives
// out the lowest free descriptor, so all below it are in use.
func inReserve(sys syscall.RawConn, files int64) (in bool) {
	_ = sys.Control(func(fd uintptr) { in = int64(fd) >= files-min(reservedFiles, files/4) })
	return in
}
