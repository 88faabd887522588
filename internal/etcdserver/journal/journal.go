// Package journal is the state machine of the Raft group that orders all
// writes. It applies the sequencer's records and publishes views of the
// result. It evaluates no request, and knows nothing of clients or watchers.
package journal

import (
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// GroupID is the journal's among a host's groups.
const GroupID raftimpl.GroupID = 0

const (
	// largeEntry is the size above which an entry is applied in a job, so that heartbeats go on.
	largeEntry = 2 << 20
	trimTick   = 2 * loop.Grain
)

// View is the journal after some entry. It never changes, and any goroutine may read it.
type View struct {
	Summary
	Applied raftimpl.Position
	Leases  *lease.Table
	Ledger  *multiregion.Ledger
	// Index goes on growing, and may be trimmed or replaced meanwhile.
	Index *mvcc.ChangeIndex
}

// Observer is told on the loop of what the journal does, once View shows it.
type Observer interface {
	Applied(v *View, records []Record)
	// Loaded says that a checkpoint or a snapshot has replaced the state.
	Loaded(v *View)
	StatusChanged(host.Status)
}

// TailTrimmer drops from the tail the changes that the regions have committed,
// and that this member's own replicas hold. It is called on the loop.
type TailTrimmer interface {
	// Loaded is given a ledger that came from a checkpoint or a snapshot.
	Loaded(*multiregion.Ledger)
	// Applied is given each update after the ledger has taken it.
	Applied(multiregion.Update)
	// Trim drops what it can from the ledger's tail, and reports whether it changed the ledger.
	Trim(*multiregion.Ledger) bool
}

// Config is what a Journal uses.
type Config struct {
	Loop loop.Loop
	Host *host.Host
	// Store holds the change index, and FlushTracker says when writes to it are durable.
	Store        *mvcc.Store
	FlushTracker *mvcc.FlushTracker
	Trimmer      TailTrimmer
	Logger       *slog.Logger
	Trace        trace.Tracer
	// Fail stops the member, which cannot go on safely.
	Fail func(error)

	// Dir holds the checkpoint file.
	Dir disk.Dir
	// Founders is empty for a member that joins later, and starts from a snapshot.
	Founders []Member
	// CheckpointEntries is how many entries call for a checkpoint.
	CheckpointEntries int
}

// Journal is this member's replica. But for View, it lives on the loop.
type Journal struct {
	config       Config
	group        *host.Group
	observer     Observer
	checkpointer *checkpointer

	contents contents
	applying bool // a job is building the next image
	view     atomic.Pointer[View]
	// loggedAtOpen is at least what the last run had applied. It never changes.
	loggedAtOpen raftimpl.Index
}

// Open reads the last checkpoint and starts the group. Start must follow before the loop runs.
func Open(c Config) (*Journal, error) {
	a, img, err := openCheckpointer(c)
	if err != nil {
		return nil, err
	}
	j := &Journal{config: c, checkpointer: a, contents: img}
	j.publish()
	j.group = c.Host.Start(host.Options{ID: GroupID, Machine: j, From: j.progress()})
	j.loggedAtOpen = j.group.LastIndex()
	return j, nil
}

// Start names the observer, and shows it the state that was read.
func (j *Journal) Start(o Observer) {
	j.observer = o
	j.loaded()
	loop.Every(j.config.Loop, trimTick, func() {
		if !j.applying && j.config.Trimmer.Trim(j.contents.ledger) {
			j.publish()
		}
	})
}

// Group is the journal's Raft group.
func (j *Journal) Group() *host.Group { return j.group }

// View returns the latest view, to any goroutine.
func (j *Journal) View() *View { return j.view.Load() }

// State returns the committed state, which only the journal changes.
func (j *Journal) State() *State { return j.contents.state }

func (j *Journal) progress() host.Progress {
	if len(j.contents.state.Members) == 0 {
		return host.Progress{}
	}
	return host.Progress{Position: j.contents.applied, Members: j.contents.state.membership()}
}

func (j *Journal) publish() *View {
	s := j.contents.state
	v := &View{s.Summary, j.contents.applied, s.Leases.Clone(), j.contents.ledger.Clone(), j.checkpointer.index}
	j.view.Store(v)
	return v
}

func (j *Journal) loaded() {
	j.config.Trimmer.Loaded(j.contents.ledger)
	j.observer.Loaded(j.publish())
}

// StatusChanged implements host.Machine.
func (j *Journal) StatusChanged(s host.Status) { j.observer.StatusChanged(s) }

// Apply implements host.Machine.
func (j *Journal) Apply(entries []raftimpl.Entry) {
	b := applyBatch{entries: entries, contents: j.contents, index: j.checkpointer.index}
	if !slices.ContainsFunc(entries, func(e raftimpl.Entry) bool { return len(e.Data) > largeEntry }) {
		if err := b.run(); err != nil {
			j.config.Fail(err)
			return
		}
		j.applied(&b)
		return
	}
	j.applying, b.contents = true, j.contents.clone()
	j.config.FlushTracker.Run("applying the journal", b.run, func() {
		j.applying = false
		j.applied(&b)
	})
}

// application is one batch of entries going into an image.
type applyBatch struct {
	entries  []raftimpl.Entry
	contents contents
	index    *mvcc.ChangeIndex

	records      []Record
	pagesAreFull bool
}

func (b *applyBatch) run() (err error) {
	for _, e := range b.entries {
		if b.records, err = appendRecords(b.records, e.Data); err != nil {
			return err
		}
		b.contents.applied = e.Position
	}
	state, ledger := b.contents.state, b.contents.ledger
	for i := range b.records {
		rec := &b.records[i]
		state.Apply(rec)
		for i := range rec.Writes {
			// A write to a dead region stays for long, and must not keep its whole entry alive.
			ledger.Tail.Add(rec.Writes[i].Clone())
		}
		if len(rec.Writes) > 0 {
			b.pagesAreFull = b.index.Append(mvcc.Change{Revision: state.Revision, Writes: rec.Writes}, state.garbage)
		}
		if e, ok := rec.Effect.(UpdateRegions); ok {
			ledger.Apply(e.Update)
		}
	}
	return nil
}

func (j *Journal) applied(b *applyBatch) {
	j.contents = b.contents
	for i := range b.records {
		if e, ok := b.records[i].Effect.(UpdateRegions); ok {
			j.config.Trimmer.Applied(e.Update)
		}
	}
	view := j.publish()
	j.group.Applied(j.progress())
	j.observer.Applied(view, b.records)

	j.checkpointer.keepIndex(b.pagesAreFull, view.SafePoint)
	if j.checkpointer.wantsCheckpoint(b.entries) {
		j.checkpoint(func() {})
	}
}
