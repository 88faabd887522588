package sequencer

import (
	"math"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	// maxRetries bounds the requests with applications' own IDs that the journal remembers.
	maxRetries = 1 << 20
	// clockSkew is how far an application's clock may be ahead of the leader's.
	clockSkew = 15 * time.Second
	// forgetStep is how much of those requests is forgotten at a time.
	forgetStep = time.Second
)

// checkRetry returns the outcome of a request with an application's own ID, if it is not to be evaluated.
func (d *decider) checkRetry(id *journal.Retry, wall time.Time) (journal.Outcome, bool) {
	if outcome, settled := d.state.Retries.Repeat(id); settled {
		return outcome, true
	}
	var err error
	switch {
	case id.Created < wall.Add(-journal.DedupWindow).UnixMilli():
		err = journal.ErrRetryTooOld
	case id.Created > wall.Add(clockSkew).UnixMilli():
		err = journal.ErrRetryFromFuture
	case d.state.Retries.Len() >= maxRetries:
		err = journal.ErrTooManyRequests
	}
	return journal.Outcome{Err: err}, err != nil
}

// dueToForget returns the requests that are past their window, or else those that
// lie far in the future, because they were taken while the clock was ahead.
func dueToForget(s *journal.State, wall time.Time) (journal.Forget, bool) {
	windowStart := wall.Add(-journal.DedupWindow)
	if _, due := s.Retries.FirstRun(0, windowStart.Add(-forgetStep).UnixMilli()); due {
		run, _ := s.Retries.FirstRun(0, windowStart.UnixMilli())
		if s.Format < wire.Format2 {
			run.From = 0
		}
		return run, true
	}
	if s.Format < wire.Format2 {
		return journal.Forget{}, false
	}
	return s.Retries.FirstRun(wall.Add(clockSkew+journal.DedupWindow).UnixMilli(), math.MaxInt64)
}

// clockWatch notices when the wall clock is set, by comparing it with the monotonic one.
type clockWatch struct {
	now, wall time.Time // at the last look
	// doubtUntil is when the requests from before the last step have had their whole window.
	doubtUntil time.Time
}

// look returns by how much the clock was set since the last look, or zero if that was too little to matter.
func (c *clockWatch) look(now, wall time.Time) (step time.Duration) {
	if !c.now.IsZero() {
		step = wall.Sub(c.wall) - now.Sub(c.now)
	}
	if c.now, c.wall = now, wall; step.Abs() < clockSkew {
		return 0
	}
	c.doubtUntil = now.Add(journal.DedupWindow + clockSkew)
	return step
}

// forgetRetries waits after a step of the clock, which says nothing of how old the requests really are.
func (s *sequencer) forgetRetries(now time.Time) {
	wall := s.Env.Loop.Wall()
	if step := s.clock.look(now, wall); step != 0 {
		s.Env.Logger.Warn("this member's clock was set; request IDs are refused while it and the clients' clocks disagree", "step", step)
	}
	if now.Before(s.clock.doubtUntil) {
		return
	}
	if run, due := dueToForget(s.decider.state, wall); due {
		s.enqueue(&task{own: always(run)})
	}
}
