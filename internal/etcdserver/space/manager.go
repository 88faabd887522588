// Package space decides when a node's disk is too full for more writes, when
// its store is worth rewriting, and when history is due for compaction. It
// knows of the cluster only what its node tells it.
package space

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

const (
	// The pause between two looks is what the fastest writers need to use up the headroom.
	fastestBytesPerSecond = 1 << 30
	shortestPause         = 20 * time.Millisecond
	longestPause          = time.Second
	// shortPause separates the looks while the node is short.
	shortPause = 50 * time.Millisecond
)

// Node is what a Manager looks after. Its methods may block.
type Node interface {
	// MeasureUsage measures the node. Unless it is thorough it may overstate a shortage.
	MeasureUsage(thorough bool) (DiskUsage, error)
	// Reclaim frees all that the node may discard.
	Reclaim(context.Context) error
	// ShrinkLog starts to free what the WAL does not need. The Raft host goes on
	// with that by itself when logs are cut later.
	ShrinkLog()
	// CheckpointJournal starts a checkpoint, which lets the journal's log be cut,
	// and calls saved on any goroutine once it is durable. It does nothing if the
	// journal is busy or has no new entries. A store has no journal, and calls saved at once.
	CheckpointJournal(saved func())
	// Hurry asks the cluster to give up compacted history now.
	Hurry(context.Context) error
	// Report is told whenever the verdict on the disk changes. Until then the node has room.
	Report(multiregion.Disk)
	// Alarm raises NOSPACE, unless it is raised already. It is called only if the driver will not.
	Alarm(context.Context) error
}

// Manager looks after one node's disk.
type Manager struct {
	node     Node
	log      *slog.Logger
	headroom atomic.Int64
	// orders are for the goroutine that reclaims, which sends each its outcome.
	orders chan chan error
	last   atomic.Pointer[pass]
	// shrinks counts the times that the WAL was shrunk, and checkpointed how many of
	// those a checkpoint of the journal has followed.
	shrinks, checkpointed atomic.Int64

	// These belong to the goroutine that looks.
	seen      engine.Reclaimable
	shrinkDue bool // seen has changed since the WAL was last shrunk for that reason
	judge     judge
	verdict   multiregion.Disk
	warned    bool
}

// NewManager takes a first look, so that a node which starts short is known as that at once.
func NewManager(node Node, log *slog.Logger) (*Manager, error) {
	s := &Manager{node: node, log: log, orders: make(chan chan error)}
	s.last.Store(&pass{ended: time.Now(), first: true})
	v, err := s.survey()
	if err == nil {
		s.judge.graceFrom = v.Bytes + v.Pending
		s.report(v, s.judge.take(v, s.last.Load(), time.Now()))
	}
	return s, err
}

// Headroom is the bytes of disk that may still be used before the node is short. It can be negative.
func (s *Manager) Headroom() int64 { return s.headroom.Load() }

// Run works until ctx ends.
func (s *Manager) Run(ctx context.Context) {
	var reclaiming sync.WaitGroup
	defer reclaiming.Wait()
	reclaiming.Go(func() { s.serveOrders(ctx) })
	for {
		pause, err := s.look(ctx)
		if err != nil && ctx.Err() == nil {
			s.log.Warn("cannot look after the disk", "cause", err)
			pause = longestPause
		}
		if !sleep(ctx, pause) {
			return
		}
	}
}

func (s *Manager) survey() (DiskUsage, error) {
	v, err := s.node.MeasureUsage(false)
	if err == nil && v.headroom() < 0 {
		v, err = s.node.MeasureUsage(true)
	}
	if err == nil {
		s.headroom.Store(v.headroom())
	}
	return v, err
}

func (s *Manager) look(ctx context.Context) (pause time.Duration, err error) {
	began, last := time.Now(), s.last.Load()
	v, err := s.survey()
	if err != nil {
		return 0, err
	}
	headroom := v.headroom()
	pause = min(max(time.Duration(float64(headroom)/fastestBytesPerSecond*float64(time.Second)), shortestPause), longestPause)
	pause = max(pause, min(10*time.Since(began), longestPause))

	s.shrinkLogAfterStore(v)
	erasing := v.Reclaimable.Erasures != s.seen.Erasures
	s.seen = v.Reclaimable
	if !erasing && v.canReclaim() && last.isDue(v, began) || headroom < 0 && !v.settled() {
		select {
		case s.orders <- make(chan error, 1):
		default:
		}
	}

	s.report(v, s.judge.take(v, last, began))
	if !s.verdict.Space.IsShort() {
		return pause, nil
	}
	if v.Outlook.Unheeded {
		err = s.node.Alarm(ctx)
	}
	return max(pause, shortPause), err
}

// shrinkLogAfterStore shrinks the WAL once each time that the store has been
// allowed to free data, as soon as no more of that is on its way.
func (s *Manager) shrinkLogAfterStore(v DiskUsage) {
	switch {
	case v.Reclaimable != s.seen:
		s.shrinkDue = true
	case s.shrinkDue && v.settled():
		s.shrinkDue = false
		s.shrinkLog()
		return
	}
	s.checkpointIfOwed()
}

// shrinkLog also has the journal's log cut, since that log can pin much of the WAL.
func (s *Manager) shrinkLog() {
	s.node.ShrinkLog()
	s.shrinks.Add(1)
	s.checkpointIfOwed()
}

// checkpointIfOwed asks for a checkpoint unless one has followed the last shrink.
// A busy journal ignores the request, so every check of the disk repeats it.
func (s *Manager) checkpointIfOwed() {
	if shrinks := s.shrinks.Load(); s.checkpointed.Load() < shrinks {
		s.node.CheckpointJournal(func() { s.checkpointed.Store(shrinks) })
	}
}

func (s *Manager) report(v DiskUsage, verdict multiregion.Disk) {
	if verdict.RefusesSnapshots {
		verdict.Allowance = v.allowance()
	}
	was := s.verdict
	if s.verdict = verdict; verdict == was {
		return
	}
	s.node.Report(verdict)
	switch {
	case verdict.Space.IsShort() && !was.Space.IsShort():
		s.shrinkLog()
		s.log.Warn(v.shortage(), "lacking-bytes", margin-v.headroom(),
			"store-bytes", v.Tables, "free-bytes", v.Room, "free-bytes-for-wal", v.LogRoom, "bytes-within-open-file-limit", v.Openable)
		s.warned = true
	case verdict == ample && s.warned:
		s.log.Info("the disk has room again", "spare-bytes", v.headroom())
		s.warned = false
	}
}

// Reclaim frees what can be freed now, and waits for that. The work goes on if ctx ends.
func (s *Manager) Reclaim(ctx context.Context) error {
	outcome := make(chan error, 1)
	select {
	case s.orders <- outcome:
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

func (s *Manager) serveOrders(ctx context.Context) {
	for {
		select {
		case outcome := <-s.orders:
			err := s.reclaim(ctx)
			if outcome <- err; err != nil && ctx.Err() == nil && !errors.Is(err, engine.ErrNoRoom) {
				s.log.Warn("cannot reclaim space", "cause", err)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (s *Manager) reclaim(ctx context.Context) error {
	v, err := s.survey()
	if err == nil && v.headroom() < 0 && !v.settled() {
		if err = s.node.Hurry(ctx); err == nil {
			v, err = s.survey()
		}
	}
	if err != nil || !s.last.Load().leftWork(v) {
		return err
	}
	s.shrinkLog()
	if !v.canReclaim() {
		return engine.ErrNoRoom
	}
	began := time.Now()
	err = s.node.Reclaim(ctx)
	done := &pass{covered: v.Reclaimable, ended: time.Now(), took: time.Since(began)}
	if s.last.Store(done); err != nil {
		return err
	}
	after, err := s.survey()
	if err == nil {
		s.log.Info("reclaimed space", "bytes-before", v.Tables, "bytes-after", after.Tables, "took", done.took)
	}
	return err
}
