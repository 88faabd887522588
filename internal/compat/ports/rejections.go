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

// rejectionsPerSecond keeps a client that retries from filling the disk with log.
const rejectionsPerSecond = 5

// rejections logs the connections that failed before they reached a server.
type rejectionLog struct {
	log     *slog.Logger
	message string

	mu             sync.Mutex
	since          time.Time
	logged, missed int
}

func (r *rejectionLog) note(from net.Addr, err error) {
	// A load balancer's probe connects and says nothing.
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.Canceled) {
		r.log.Debug(r.message, "remote-addr", from, "error", err)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := time.Now(); now.Sub(r.since) >= time.Second {
		r.since, r.logged = now, 0
	}
	if r.logged == rejectionsPerSecond {
		r.missed++
		return
	}
	r.log.Warn(r.message, "remote-addr", from, "error", err, "not-logged-before", r.missed)
	r.logged, r.missed = r.logged+1, 0
}
