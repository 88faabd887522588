package leader

import (
	"log/slog"
	"math"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// forgetStep is how far the oldest request ID must be past its window before any
// is forgotten, so that one record forgets many IDs.
const forgetStep = time.Second

// retryExpiry decides when the journal forgets the IDs that applications gave to
// their requests. An ID carries its creation time, so this goes by the wall
// clock. After that clock is set, an ID's apparent age says nothing of its real
// one, and nothing is forgotten until all earlier IDs have had their whole window.
type retryExpiry struct {
	logger *slog.Logger
	// lastNow and lastWall are what the monotonic and the wall clock read at the last call.
	lastNow, lastWall time.Time
	// pausedUntil is when forgetting resumes after the wall clock was set, by the monotonic clock.
	pausedUntil time.Time
}

// due returns the IDs to be forgotten now, if there are any.
func (e *retryExpiry) due(s *journal.State, now, wall time.Time) (journal.ForgetRetries, bool) {
	var step time.Duration
	if !e.lastNow.IsZero() {
		step = wall.Sub(e.lastWall) - now.Sub(e.lastNow)
	}
	e.lastNow, e.lastWall = now, wall
	if step.Abs() >= journal.MaxClockSkew {
		e.logger.Warn("this member's clock was set; request IDs are refused while it and the clients' clocks disagree", "step", step)
		e.pausedUntil = now.Add(journal.DedupWindow + journal.MaxClockSkew)
	}
	if now.Before(e.pausedUntil) {
		return journal.ForgetRetries{}, false
	}
	return dueToForget(s, wall)
}

// dueToForget returns the IDs that are past their window. If there are none, it returns
// those that lie far in the future, because they were accepted while the clock was ahead.
// Format 1 can only forget everything before some time, so it has to keep the latter.
func dueToForget(s *journal.State, wall time.Time) (journal.ForgetRetries, bool) {
	windowStart := wall.Add(-journal.DedupWindow)
	if oldest, found := s.Retries.OldestCreated(); found && oldest < windowStart.Add(-forgetStep).UnixMilli() {
		span, _ := s.Retries.FirstSpan(0, windowStart.UnixMilli())
		if s.Format < wire.Format2 {
			span.From = 0
		}
		return span, true
	}
	if s.Format < wire.Format2 {
		return journal.ForgetRetries{}, false
	}
	return s.Retries.FirstSpan(wall.Add(journal.MaxClockSkew+journal.DedupWindow).UnixMilli(), math.MaxInt64)
}
