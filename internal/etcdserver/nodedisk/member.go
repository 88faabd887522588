package nodedisk

import (
	"context"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/retention"
	"github.com/hmetcd/hmetcd/internal/etcdserver/snapshotter"
	"github.com/hmetcd/hmetcd/internal/etcdserver/space"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// discardTimeout limits the wait for the local replicas to take a new safe point.
const discardTimeout = 10 * time.Second

// Member is a member's space.Node. Beside the replicas it has the journal, and the files of snapshots.
type Member struct {
	Disk
	Path     request.Path
	Releaser *retention.Releaser
	Scratch  *snapshotter.ScratchSpace
	// Checkpoint runs on the loop. It cuts the journal's log and then runs saved.
	Checkpoint func(saved func())
}

// MeasureUsage implements space.Node.
func (m Member) MeasureUsage(thorough bool) (space.DiskUsage, error) {
	// A snapshot's files count as free space. They may grow or go while the disk is measured.
	storeBefore, walBefore := m.Scratch.Borrowed()
	v, err := m.Disk.MeasureUsage(thorough)
	storeAfter, walAfter := m.Scratch.Borrowed()
	v.Room += max(storeBefore, storeAfter)
	v.LogRoom += max(walBefore, walAfter)

	view := m.Path.Views.Latest()
	v.Discardable = max(v.Discardable, view.Discardable())
	v.Pending = view.Ledger.Tail.Memory()
	// A member that has paused still has the tail of that moment, and one that lags
	// keeps changes that were shipped long ago. So the leader's figure counts if it is lower.
	if leader := m.Path.Leadership.Leader(); leader != 0 && leader != m.Path.Leadership.Self() {
		v.Pending = min(v.Pending, v.Outlook.Pending)
	}
	return v, err
}

// CheckpointJournal implements space.Node.
func (m Member) CheckpointJournal(saved func()) { m.Loop.Post(func() { m.Checkpoint(saved) }) }

// Hurry implements space.Node. It has the safe point moved up to the compaction, and then waits
// until the engine may discard the versions below it. Without a leader the safe point cannot move.
func (m Member) Hurry(ctx context.Context) error {
	if m.Path.Leadership.Leader() == 0 {
		return nil
	}
	if err := m.Releaser.Release(ctx); err != nil {
		return err
	}
	safePoint := m.Path.Views.Latest().SafePoint
	brief, cancel := context.WithTimeout(ctx, discardTimeout)
	defer cancel()
	// A replica that lags, or is being sent to another node, may outlast the wait.
	_ = m.Path.Waiter.Until(brief, func() bool {
		v, err := m.Disk.MeasureUsage(false)
		if err != nil || !v.Any || mvcc.Revision(v.Reclaimable.Discard) >= safePoint {
			return true
		}
		m.Loop.Post(m.Flushes.FlushSoon)
		return false
	})
	return ctx.Err()
}
