package badgerhook

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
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
type badgerLogger struct{ *Hooks }

func (l badgerLogger) Errorf(format string, args ...any) {
	switch {
	case !l.opened.Load():
		// Open returns these.
		l.log(slog.LevelDebug, format, args)
	case format == flushFailed:
		l.observer.FlushFailed(RootCause(args[0].(error)))
	case format == memtableFailed:
		l.observer.MemtableFailed(RootCause(args[0].(error)))
		// Badger would leave its readers a nil memtable. Its lock is released on the way out.
		runtime.Goexit()
	default:
		l.log(slog.LevelError, format, args)
	}
}

func (l badgerLogger) Warningf(format string, args ...any) {
	if format == compactionFailed {
		l.observer.CompactionEnded(Compactor(args[0].(int)), RootCause(args[1].(error)))
	}
	l.log(slog.LevelWarn, format, args)
}

func (l badgerLogger) Infof(format string, args ...any) {
	if format == mergeAnnouncement && l.beforeMerge != nil {
		l.beforeMerge()
	}
	l.log(slog.LevelDebug, format, args)
}

func (l badgerLogger) Debugf(format string, args ...any) {
	switch format {
	case tableGathered:
		l.observer.TableGathered(Compactor(args[0].(int)), args[1].(uint64))
	case compactionDone:
		l.observer.CompactionEnded(Compactor(args[0].(int)), nil)
	}
}

func (l badgerLogger) log(level slog.Level, format string, args []any) {
	if ctx := context.Background(); l.logger.Enabled(ctx, level) {
		l.logger.Log(ctx, level, "badger", "detail", strings.TrimSpace(fmt.Sprintf(format, args...)))
	}
}

// oneLine is for Badger's errors, some of which span lines.
func oneLine(err error) error { return errors.New(strings.Join(strings.Fields(err.Error()), " ")) }

// RootCause leaves out Badger's wrappers, which repeat the path or dump its structures.
func RootCause(err error) error {
	parts := strings.Split(err.Error(), " err: ")
	cause, _, _ := strings.Cut(parts[len(parts)-1], "\n")
	return errors.New(cause)
}
