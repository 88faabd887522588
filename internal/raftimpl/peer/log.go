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

// quietLog prints a text once a period for each subject, however often
// connections are retried, and only so many lines in all.
type quietLog struct {
	logger *slog.Logger

	mu      sync.Mutex
	since   time.Time
	printed map[[2]string]bool
}

func (q *quietLog) print(level slog.Level, text, subject string, attrs ...slog.Attr) (printed bool) {
	if printed = q.admit([2]string{text, subject}); printed {
		q.logger.LogAttrs(context.Background(), level, text, attrs...)
	}
	return printed
}

func (q *quietLog) forget(text, subject string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.printed, [2]string{text, subject})
}

func (q *quietLog) admit(line [2]string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if time.Since(q.since) >= logPeriod {
		q.since, q.printed = time.Now(), map[[2]string]bool{}
	}
	if q.printed[line] || len(q.printed) >= linesPerPeriod {
		return false
	}
	q.printed[line] = true
	return true
}
