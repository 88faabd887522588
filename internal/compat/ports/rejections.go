package ports

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// rejectionsPerSecond limits the log lines, so that a client that keeps retrying cannot fill the
// disk.
const rejectionsPerSecond = 5

// rejectionLog logs the connections that failed before they reached a server.
type rejectionLog struct {
	log     *slog.Logger
	message string

	mu sync.Mutex
	// logged counts the lines in the second that began at since. missed counts the rejections that
	// were not logged after the last line.
	since          time.Time
	logged, missed int
}

func (r *rejectionLog) note(from net.Addr, err error) {
	// These are not worth a warning: a load balancer's probe connects and says nothing.
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.Canceled) {
		r.log.Debug(r.message, "remote-addr", from, "error", err)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := time.Now(); now.Sub(r.since) >= time.Second {
		r.since = now
		r.logged = 0
	}
	if r.logged == rejectionsPerSecond {
		r.missed++
		return
	}
	r.log.Warn(r.message, "remote-addr", from, "error", err, "not-logged-before", r.missed)
	r.logged = r.logged + 1
	r.missed = 0
}
