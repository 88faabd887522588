package space

import (
	"context"
	"log/slog"
	"time"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// These intervals are the same as in etcd.
const (
	revisionInterval   = 5 * time.Minute
	longestInterval    = time.Hour
	samplesPerInterval = 10
)

// History is the old versions of keys, as automatic compaction sees them.
type History interface {
	// Bounds returns the compaction point and the latest revision.
	Bounds() (compacted, latest mvcc.Revision)
	// Leads reports whether this is the one member that should compact.
	Leads() bool
	Compact(context.Context, mvcc.Revision) error
}

// KeepRevisions compacts all but the latest revisions every five minutes, until ctx ends.
func KeepRevisions(ctx context.Context, h History, revisions mvcc.Revision, log *slog.Logger) {
	for sleep(ctx, revisionInterval) {
		_, latest := h.Bounds()
		compact(ctx, h, latest-revisions, log)
	}
}

// KeepPeriod compacts what is older than period, until ctx ends. It does so once in each period, or
// each hour if that is sooner. Every member samples the latest revision, and not only the leader, so
// that an election does not restart the wait.
func KeepPeriod(ctx context.Context, h History, period time.Duration, log *slog.Logger) {
	type sample struct {
		revision mvcc.Revision
		at       time.Time
	}
	var samples []sample
	interval, next := min(period, longestInterval), time.Now().Add(period)
	for running := true; running; running = sleep(ctx, max(interval/samplesPerInterval, time.Millisecond)) {
		_, latest := h.Bounds()
		now := time.Now()
		samples = append(samples, sample{latest, now})
		for len(samples) > 1 && now.Sub(samples[1].at) >= period {
			samples = samples[1:]
		}
		if !now.Before(next) && compact(ctx, h, samples[0].revision, log) {
			next = now.Add(interval)
		}
	}
}

// compact compacts to rev if this member leads, and reports whether that moved the compaction point.
func compact(ctx context.Context, h History, rev mvcc.Revision, log *slog.Logger) bool {
	if compacted, _ := h.Bounds(); rev <= max(compacted, 0) || !h.Leads() {
		return false
	}
	err := h.Compact(ctx, rev)
	if err == nil {
		log.Info("completed an automatic compaction", "revision", rev)
	} else if ctx.Err() == nil {
		log.Warn("an automatic compaction failed, and will be tried again", "revision", rev, "cause", err)
	}
	return err == nil
}

func sleep(ctx context.Context, d time.Duration) (running bool) {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
