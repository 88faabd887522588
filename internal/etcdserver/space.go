package etcdserver

import (
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/space"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// discardPatience bounds the wait for the local replicas to take a new safe point.
const discardPatience = 10 * time.Second

// AutoCompaction says how much history to keep. At most one field is set; with neither, all is kept.
type AutoCompaction struct {
	Period    time.Duration
	Revisions int64
}

// Space looks after a member's disk.
type Space struct {
	disk    memberDisk
	manager *space.Manager
	quota   int64
}

// newSpace is called before the loop runs.
func newSpace(p *process, a access, scratch *scratchSpace, c Config) (s *Space, err error) {
	s = &Space{disk: memberDisk{nodeDisk{p, a.regions}, a, scratch}, quota: c.QuotaBytes}
	if s.manager, err = p.startSpaceManager(s.disk); err != nil {
		return nil, err
	}
	p.transport.Serve(channel.Shortage, s.disk.serveShortage)
	if keep := c.AutoCompaction; keep.Period > 0 {
		p.chores.Go(func() { space.KeepPeriod(p.stopping, keyHistory{a}, keep.Period, c.Logger) })
	} else if keep.Revisions > 0 {
		p.chores.Go(func() { space.KeepRevisions(p.stopping, keyHistory{a}, mvcc.Revision(keep.Revisions), c.Logger) })
	}
	return s, nil
}

// Defragment hurries the freeing of compacted history, and waits for it.
func (s *Space) Defragment(ctx context.Context) error {
	p := s.disk.process
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.stopping, cancel)()
	err := s.disk.Hurry(ctx)
	if err == nil {
		err = s.manager.Reclaim(ctx)
	}
	switch {
	case p.stopping.Err() != nil:
		return ErrStopped
	case errors.Is(err, engine.ErrNoRoom):
		return ErrNoSpace
	}
	return err
}

// Limit is the logical size at which writes would be refused: the quota, or else what the disk has room for.
func (s *Space) Limit() int64 {
	if s.quota > 0 {
		return s.quota
	}
	// Each byte needs room for its copy too.
	return s.disk.access.journal.View().Size() + max(s.manager.Headroom(), 0)/2
}

// memberDisk is a member's space.Node.
type memberDisk struct {
	nodeDisk
	access  access
	scratch *scratchSpace
}

func (d memberDisk) MeasureUsage(thorough bool) (space.DiskUsage, error) {
	// A snapshot's files may grow or go while the disk is measured.
	before := d.scratch.Allocated()
	v, err := d.nodeDisk.MeasureUsage(thorough)
	lent := max(before, d.scratch.Allocated())
	if d.scratch.withStore {
		v.Room += lent
	}
	if d.scratch.withWAL {
		v.LogRoom += lent
	}
	view := d.access.journal.View()
	v.Discardable, v.Pending = max(v.Discardable, view.Discardable()), view.Ledger.Tail.Memory()
	// A member that has paused still has the tail of that moment, and one that lags keeps changes that were shipped long ago.
	if leader := d.access.leadership.Load().Leader; leader != 0 && leader != d.access.env.Self {
		v.Pending = min(v.Pending, v.Outlook.Pending)
	}
	return v, err
}

func (d memberDisk) CheckpointJournal(saved func()) {
	d.process.loop.Post(func() { d.access.journal.Checkpoint(saved) })
}

// Hurry returns once the store may discard all that the cluster has given up.
func (d memberDisk) Hurry(ctx context.Context) error {
	a := d.access
	if a.leadership.Load().Leader == 0 {
		return nil
	}
	if err := a.hurrySafePoint(ctx); err != nil {
		return err
	}
	safePoint := a.journal.View().SafePoint
	brief, cancel := context.WithTimeout(ctx, discardPatience)
	defer cancel()
	// A replica that lags, or is being sent to another node, may outlast the wait.
	_ = a.await(brief, func() bool {
		v, err := d.nodeDisk.MeasureUsage(false)
		if err != nil || !v.Any || mvcc.Revision(v.Reclaimable.Discard) >= safePoint {
			return true
		}
		a.env.Loop.Post(a.env.FlushTracker.FlushSoon)
		return false
	})
	return ctx.Err()
}

// serveShortage does for a store what it has no journal for.
func (d memberDisk) serveShortage(ctx context.Context, request []byte) ([]byte, error) {
	r := wire.NewReader(request)
	store, alarm := raftimpl.NodeID(r.Uint()), r.Bool()
	if err := r.Finish(); err != nil {
		return nil, err
	}
	if alarm {
		return nil, d.alarmFor(ctx, store)
	}
	return nil, d.access.hurrySafePoint(ctx)
}

// keyHistory is a member's space.History.
type keyHistory struct{ access access }

func (h keyHistory) Bounds() (compacted, latest mvcc.Revision) {
	view := h.access.journal.View()
	return view.Compacted, view.Revision
}

func (h keyHistory) Leads() bool { return h.access.leadership.Load().Leader == h.access.env.Self }

func (h keyHistory) Compact(ctx context.Context, rev mvcc.Revision) error {
	_, _, err := h.access.write(ctx, &pb.CompactionRequest{Revision: int64(rev)})
	return err
}
