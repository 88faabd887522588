// Package space decides when a node's disk is too full for more writes, when its store is worth
// rewriting, and when history is due for compaction. It knows of the cluster only what its node
// tells it.
//
// A node is "short" if it lacks the room that it may need to free space again. Its "headroom" is how
// far it is from that. docs/disk.md gives the rules for operators.
package space

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

const (
	// The pause between two checks of the disk is the time in which writes at fastestBytesPerSecond
	// would use up the headroom, but within these bounds.
	fastestBytesPerSecond = 1 << 30
	shortestPause         = 20 * time.Millisecond
	longestPause          = time.Second
	// shortPause is the shortest pause between checks while the node is short.
	shortPause = 50 * time.Millisecond
)

// Node is what a Manager looks after. Its methods may block.
type Node interface {
	// MeasureUsage measures the node's disks. Unless thorough is set, it may leave out
	// DiskUsage.Unfinished, which is slow to measure, and so overstate a shortage.
	MeasureUsage(thorough bool) (DiskUsage, error)
	// Collect frees the values that may be discarded, and returns the bytes of the tables that are still needed.
	// Unless thorough is set, it leaves the values that would cost too much copying.
	Collect(ctx context.Context, thorough bool) (neededTables int64, err error)
	// Reclaim rewrites the store's tables, without the records that may be discarded.
	Reclaim(context.Context) error
	// ShrinkLog starts to free what the WAL does not need. The Raft host goes on
	// with that by itself when logs are cut later.
	ShrinkLog()
	// CheckpointJournal starts a checkpoint, which lets the journal's log be cut,
	// and calls saved on any goroutine once it is durable. It does nothing if the
	// journal is busy or has no new entries. A store has no journal, and calls saved at once.
	CheckpointJournal(saved func())
	// Hurry asks the cluster to move the GC safe point up to the compaction point now, without the usual wait.
	Hurry(context.Context) error
	// Report is called whenever the verdict on the disk changes. Until the first call, the node has room.
	Report(multiregion.Disk)
	// Alarm raises NOSPACE, unless it is raised already. It is called only if the placement driver
	// is too old to do that.
	Alarm(context.Context) error
}

// Manager looks after one node's disk, with two goroutines. One checks the disk again and again,
// reports whether the node is short, and decides when to free space. The other frees it,
// which can take minutes.
type Manager struct {
	node     Node
	log      *slog.Logger
	headroom atomic.Int64
	// due and requests wake the goroutine that frees space. Each request is an operator's, and is a channel for its outcome.
	due      chan struct{}
	requests chan chan error
	schedule atomic.Pointer[schedule]
	// shrinks counts the times that the WAL was shrunk, and checkpointed how many of
	// those a checkpoint of the journal has followed.
	shrinks, checkpointed atomic.Int64

	// These belong to the goroutine that checks the disk. seen is from its last check, and verdict
	// is the last that it reported.
	seen      engine.Reclaimable
	shrinkDue bool // seen has changed since the WAL was last shrunk for that reason
	judge     judge
	verdict   multiregion.Disk
	warned    bool
}

// NewManager checks the disk once, so that a node which starts short is reported as such at once.
func NewManager(node Node, log *slog.Logger) (*Manager, error) {
	m := &Manager{node: node, log: log, due: make(chan struct{}), requests: make(chan chan error)}
	started := &schedule{rewrite: run{ended: time.Now()}}
	m.schedule.Store(started)
	usage, err := m.measure(started)
	if err == nil {
		m.judge.graceFrom = usage.Bytes + usage.Pending
		m.report(usage, m.judge.decide(usage, started, time.Now()))
	}
	return m, err
}

// Headroom is the bytes of disk that may still be used before the node is short. It can be negative.
func (m *Manager) Headroom() int64 { return m.headroom.Load() }

// Run looks after the disk until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	var reclaiming sync.WaitGroup
	defer reclaiming.Wait()
	reclaiming.Go(func() { m.freeSpace(ctx) })
	for {
		pause, err := m.check(ctx)
		if err != nil && ctx.Err() == nil {
			m.log.Warn("cannot look after the disk", "cause", err)
			pause = longestPause
		}
		if !sleep(ctx, pause) {
			return
		}
	}
}

// measure does the thorough measurement only if the quick one shows a shortage.
func (m *Manager) measure(s *schedule) (DiskUsage, error) {
	usage, err := m.node.MeasureUsage(false)
	if err == nil && usage.headroom() < 0 {
		usage, err = m.node.MeasureUsage(true)
	}
	if err == nil {
		usage.TableWaste = s.waste(usage.Tables)
		m.headroom.Store(usage.headroom())
	}
	return usage, err
}

// check measures the disk once and acts on the result. It returns how long to wait until the next check.
func (m *Manager) check(ctx context.Context) (pause time.Duration, err error) {
	began, last := time.Now(), m.schedule.Load()
	usage, err := m.measure(last)
	if err != nil {
		return 0, err
	}
	headroom := usage.headroom()
	pause = min(max(time.Duration(float64(headroom)/fastestBytesPerSecond*float64(time.Second)), shortestPause), longestPause)
	// Where measuring is slow, it should take only about a tenth of the time.
	pause = max(pause, min(10*time.Since(began), longestPause))

	m.shrinkLogAfterStore(usage)
	// Nothing is freed until the erasure of a replica has ended, so that one run frees all of it.
	erasing := usage.Reclaimable.Erasures != m.seen.Erasures
	m.seen = usage.Reclaimable
	isDue := !erasing && (last.collectionIsDue(usage, began) || last.rewriteIsDue(usage, began))
	mustHurry := headroom < 0 && !usage.settled()
	if isDue || mustHurry {
		select {
		case m.due <- struct{}{}:
		default:
		}
	}

	m.report(usage, m.judge.decide(usage, last, began))
	if !m.verdict.Space.IsShort() {
		return pause, nil
	}
	if usage.Outlook.Unheeded {
		err = m.node.Alarm(ctx)
	}
	return max(pause, shortPause), err
}

// shrinkLogAfterStore shrinks the WAL once each time that the store has been
// allowed to free data, as soon as no more of that is on its way.
func (m *Manager) shrinkLogAfterStore(usage DiskUsage) {
	switch {
	case usage.Reclaimable != m.seen:
		m.shrinkDue = true
	case m.shrinkDue && usage.settled():
		m.shrinkDue = false
		m.shrinkLog()
		return
	}
	m.checkpointIfOwed()
}

// shrinkLog also has the journal's log cut, since that log can pin much of the WAL.
func (m *Manager) shrinkLog() {
	m.node.ShrinkLog()
	m.shrinks.Add(1)
	m.checkpointIfOwed()
}

// checkpointIfOwed asks for a checkpoint unless one has followed the last shrink.
// A busy journal ignores the request, so every check of the disk repeats it.
func (m *Manager) checkpointIfOwed() {
	if shrinks := m.shrinks.Load(); m.checkpointed.Load() < shrinks {
		m.node.CheckpointJournal(func() { m.checkpointed.Store(shrinks) })
	}
}

// report passes a verdict on to the node if it has changed, and logs the start and the end of a shortage.
func (m *Manager) report(usage DiskUsage, verdict multiregion.Disk) {
	if verdict.RefusesSnapshots {
		verdict.Allowance = usage.allowance()
	}
	was := m.verdict
	m.verdict = verdict
	if verdict == was {
		return
	}
	m.node.Report(verdict)
	switch {
	case verdict.Space.IsShort() && !was.Space.IsShort():
		m.shrinkLog()
		m.log.Warn(usage.shortage(), "lacking-bytes", margin-usage.headroom(),
			"store-bytes", usage.stored(), "free-bytes", usage.Room, "free-bytes-for-wal", usage.LogRoom, "bytes-within-open-file-limit", usage.Openable)
		m.warned = true
	case verdict == ample && m.warned:
		m.log.Info("the disk has room again", "spare-bytes", usage.headroom())
		m.warned = false
	}
}
