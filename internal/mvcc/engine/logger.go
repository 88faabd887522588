package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
)

// Badger tells of these events only in its log. Tests fail if it words one otherwise.
const (
	// mergeAnnouncement is what Flatten logs, on its caller's goroutine, before each merge.
	mergeAnnouncement = "Attempting to compact with %+v\n"
	tableGathered     = "[%d] LOG Compact. Added %d keys. Skipped %d keys. Iteration took: %v"
	compactionDone    = "[Compactor: %d] Compaction for level: %d DONE"
	compactionFailed  = "[Compactor: %d] LOG Compact FAILED with error: %+v: %+v"
	flushFailed       = "error flushing memtable to disk: %v, retrying"
	memtableFailed    = "Got error: %v for id: %d\n"
)

// badgerLogger acts on Badger's events, and demotes its information, which means little to an operator.
type badgerLogger struct {
	logger *slog.Logger
	guard  *compactionGuard
	opened atomic.Bool
	// beforeMerge belongs to the goroutine that calls Flatten.
	beforeMerge func()
}

func (l *badgerLogger) Errorf(format string, args ...any) {
	switch health := l.guard.health; {
	case !l.opened.Load():
		// Open returns these.
		l.log(slog.LevelDebug, format, args)
	case format == flushFailed:
		health.halt(fmt.Errorf("flushing: %w", rootCause(args[0].(error))))
	case format == memtableFailed:
		health.fail(rootCause(args[0].(error)))
		// Badger would leave its readers a nil memtable. Its lock, which a halt would keep, is released on the way out.
		runtime.Goexit()
	default:
		l.log(slog.LevelError, format, args)
	}
}

func (l *badgerLogger) Warningf(format string, args ...any) {
	if format == compactionFailed {
		l.guard.afterCompaction(compactor(args[0].(int)), rootCause(args[1].(error)))
	}
	l.log(slog.LevelWarn, format, args)
}

func (l *badgerLogger) Infof(format string, args ...any) {
	if format == mergeAnnouncement && l.beforeMerge != nil {
		l.beforeMerge()
	}
	l.log(slog.LevelDebug, format, args)
}

func (l *badgerLogger) Debugf(format string, args ...any) {
	switch format {
	case tableGathered:
		l.guard.beforeTable(compactor(args[0].(int)), args[1].(uint64))
	case compactionDone:
		l.guard.afterCompaction(compactor(args[0].(int)), nil)
	}
}

func (l *badgerLogger) log(level slog.Level, format string, args []any) {
	if ctx := context.Background(); l.logger.Enabled(ctx, level) {
		l.logger.Log(ctx, level, "badger", "detail", strings.TrimSpace(fmt.Sprintf(format, args...)))
	}
}

// oneLine is for Badger's errors, some of which span lines.
func oneLine(err error) error { return errors.New(strings.Join(strings.Fields(err.Error()), " ")) }

// rootCause leaves out Badger's wrappers, which repeat the path or dump its structures.
func rootCause(err error) error {
	parts := strings.Split(err.Error(), " err: ")
	cause, _, _ := strings.Cut(parts[len(parts)-1], "\n")
	return errors.New(cause)
}
