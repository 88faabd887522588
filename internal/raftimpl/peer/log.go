package peer

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	logPeriod      = 30 * time.Second
	linesPerPeriod = 64
)

// rateLimitedLog prints each text at most once in a logPeriod for each subject, however often
// connections are retried. It prints at most linesPerPeriod lines in all.
type rateLimitedLog struct {
	logger *slog.Logger

	mu      sync.Mutex
	since   time.Time
	printed map[[2]string]bool
}

func (q *rateLimitedLog) print(level slog.Level, text, subject string, attrs ...slog.Attr) (printed bool) {
	printed = q.admit([2]string{text, subject})
	if printed {
		q.logger.LogAttrs(context.Background(), level, text, attrs...)
	}
	return printed
}

func (q *rateLimitedLog) forget(text, subject string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.printed, [2]string{text, subject})
}

func (q *rateLimitedLog) admit(line [2]string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if time.Since(q.since) >= logPeriod {
		q.since = time.Now()
		q.printed = map[[2]string]bool{}
	}
	if q.printed[line] || len(q.printed) >= linesPerPeriod {
		return false
	}
	q.printed[line] = true
	return true
}
