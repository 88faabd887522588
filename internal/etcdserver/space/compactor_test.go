package space

import (
	"context"
	"errors"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// history gains a revision each minute, from revision 1.
type history struct {
	start                     time.Time
	leadsFrom, failsTo, quiet time.Duration
	compacted                 mvcc.Revision
	byMinute                  map[int]mvcc.Revision
}

func (h *history) Bounds() (compacted, latest mvcc.Revision) {
	return h.compacted, 1 + mvcc.Revision(min(time.Since(h.start), h.quiet)/time.Minute)
}

func (h *history) Leads() bool { return time.Since(h.start) >= h.leadsFrom }

func (h *history) Compact(_ context.Context, rev mvcc.Revision) error {
	if time.Since(h.start) < h.failsTo {
		return errors.New("no quorum")
	}
	h.compacted, h.byMinute[int(time.Since(h.start)/time.Minute)] = rev, rev
	return nil
}

func TestCompactionsComeWhenEtcdsWould(t *testing.T) {
	type byMinute = map[int]mvcc.Revision
	const m = time.Minute
	for name, c := range map[string]struct {
		history
		period, run time.Duration
		revisions   mvcc.Revision
		want        byMinute
	}{
		"each period":         {period: 10 * m, run: 35 * m, want: byMinute{10: 1, 20: 11, 30: 21}},
		"each hour":           {period: 180 * m, run: 310 * m, want: byMinute{180: 1, 240: 61, 300: 121}},
		"after an election":   {history: history{leadsFrom: 15 * m}, period: 10 * m, run: 30 * m, want: byMinute{15: 6, 25: 16}},
		"after a failure":     {history: history{failsTo: 12 * m}, period: 10 * m, run: 25 * m, want: byMinute{12: 3, 22: 13}},
		"not the same twice":  {history: history{quiet: 5 * m}, period: 10 * m, run: 60 * m, want: byMinute{10: 1, 20: 6}},
		"revisions":           {revisions: 7, run: 18 * m, want: byMinute{10: 4, 15: 9}},
		"revisions, follower": {history: history{leadsFrom: 12 * m}, revisions: 7, run: 18 * m, want: byMinute{15: 9}},
		"revisions, idle":     {history: history{quiet: 9 * m}, revisions: 7, run: 60 * m, want: byMinute{10: 3}},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := c.history
			if h.start, h.compacted, h.byMinute = time.Now(), mvcc.NeverCompacted, (byMinute{}); h.quiet == 0 {
				h.quiet = c.run
			}
			ctx, cancel := context.WithTimeout(t.Context(), c.run)
			defer cancel()
			if c.period > 0 {
				KeepPeriod(ctx, &h, c.period, quiet)
			} else {
				KeepRevisions(ctx, &h, c.revisions, quiet)
			}
			if !maps.Equal(h.byMinute, c.want) {
				t.Errorf("%s: got %v, want %v", name, h.byMinute, c.want)
			}
		})
	}
}
