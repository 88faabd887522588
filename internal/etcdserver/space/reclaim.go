package space

import (
	"context"
	"errors"
	"time"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

// Reclaim frees all that can be freed now, and waits for that. The work goes on if ctx ends.
func (m *Manager) Reclaim(ctx context.Context) error {
	outcome := make(chan error, 1)
	select {
	case m.requests <- outcome:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// freeSpace is the goroutine that frees space, and the only one that changes the schedule.
func (m *Manager) freeSpace(ctx context.Context) {
	for {
		var err error
		select {
		case <-m.due:
			err = m.reclaim(ctx, false)
		case outcome := <-m.requests:
			err = m.reclaim(ctx, true)
			outcome <- err
		case <-ctx.Done():
			return
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, engine.ErrNoRoom) {
			m.log.Warn("cannot reclaim space", "cause", err)
		}
	}
}

// reclaim hurries the safe point if the node is short. It then collects values and rewrites the
// tables, each if it is due or, for an operator who asked, if it could free anything.
func (m *Manager) reclaim(ctx context.Context, asked bool) error {
	usage, err := m.measure(m.schedule.Load())
	if err == nil && usage.headroom() < 0 && !usage.settled() {
		if err = m.node.Hurry(ctx); err == nil {
			usage, err = m.measure(m.schedule.Load())
		}
	}
	if err != nil {
		return err
	}
	before, began := usage.stored(), time.Now()
	var collectErr error
	if s := m.schedule.Load(); asked && s.mustCollect(usage, true) || s.collectionIsDue(usage, began) {
		usage, collectErr = m.collect(ctx, usage, asked || usage.headroom() < 0)
	}
	if s := m.schedule.Load(); asked && s.rewrite.leftWork(usage) || s.rewriteIsDue(usage, time.Now()) {
		usage, err = m.rewrite(ctx, usage)
	}
	if err = errors.Join(collectErr, err); err == nil && (asked || before-usage.stored() >= minWaste) {
		m.log.Info("reclaimed space", "bytes-before", before, "bytes-after", usage.stored(), "took", time.Since(began))
	}
	return err
}

// collect returns the usage afterwards, as rewrite does. A run that fails counts as done, so that it is not repeated at once.
func (m *Manager) collect(ctx context.Context, before DiskUsage, thorough bool) (DiskUsage, error) {
	next, began := *m.schedule.Load(), time.Now()
	needed, err := m.node.Collect(ctx, thorough)
	next.collection, next.thorough = run{before.Reclaimable, time.Now(), time.Since(began), true}, thorough
	if err == nil {
		next.neededTables, next.tableWaste = needed, before.Tables-needed
	}
	return m.record(next, before, err)
}

func (m *Manager) rewrite(ctx context.Context, before DiskUsage) (DiskUsage, error) {
	m.shrinkLog()
	if !before.canReclaim() {
		return before, engine.ErrNoRoom
	}
	next, began := *m.schedule.Load(), time.Now()
	err := m.node.Reclaim(ctx)
	next.rewrite, next.tableWaste = run{before.Reclaimable, time.Now(), time.Since(began), true}, 0
	return m.record(next, before, err)
}

// record makes next the schedule after a run, and returns the usage with the run's error.
func (m *Manager) record(next schedule, before DiskUsage, runErr error) (DiskUsage, error) {
	after, err := m.measure(&next)
	if err != nil {
		after = before
	}
	if after.stored() < before.stored() {
		next.freed = time.Now()
	}
	m.schedule.Store(&next)
	return after, errors.Join(runErr, err)
}
