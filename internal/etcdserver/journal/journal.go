// Package journal is the state machine of the Raft group that orders all writes. Every
// member has a replica. It applies the sequencer's records, publishes views of the
// result, and keeps that result on disk in checkpoints. It owns the encoding of records,
// checkpoints and snapshots. It evaluates no request, and knows nothing of clients or
// watchers.
//
// A committed entry goes through Journal.Apply in this file, which decodes its records
// (record.go) and applies each to the State (state.go).
package journal

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// GroupID is the ID of the journal's Raft group. Regions have the other IDs.
const GroupID raftimpl.GroupID = 0

const (
	// largeEntryBytes is the size above which an entry is applied in a job, so that the loop
	// goes on sending heartbeats.
	largeEntryBytes = 2 << 20
	// trimTick is how often the tail is trimmed.
	trimTick = 2 * loop.Grain
)

// View is the journal after some entry. Every read starts from one. Apart from Index it
// never changes, and any goroutine may read it.
type View struct {
	Summary
	// Applied is the last entry that the view includes.
	Applied raftimpl.Position
	Leases  *lease.Table
	Ledger  *ledger.Ledger
	// Index is the change index, which lists the keys of each revision. It is shared between
	// views: it goes on growing, and may be trimmed, or erased after a snapshot.
	Index *mvcc.ChangeIndex
}

// Observer is told on the loop of what the journal does, after Journal.View has begun to
// show it.
type Observer interface {
	// Applied is given the records of some committed entries, in order, and the view after
	// them.
	Applied(v *View, records []Record)
	// Loaded says that a checkpoint or a snapshot has replaced the state.
	Loaded(v *View)
	// StatusChanged says that the term or the leader has changed, or that a transfer of
	// leadership has begun or ended.
	StatusChanged(host.Status)
}

// TailTrimmer drops from the tail the changes that the regions have committed,
// and that this member's own replicas hold. It is called on the loop.
type TailTrimmer interface {
	// Loaded is given a ledger that came from a checkpoint or a snapshot.
	Loaded(*ledger.Ledger)
	// Applied is given each update after the ledger has taken it.
	Applied(ledger.Update)
	// Trim drops what it can from the ledger's tail, and reports whether it changed the ledger.
	Trim(*ledger.Ledger) bool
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
	// Founders are the cluster's first members, which matter only while there is no
	// checkpoint. The list is empty for a member that joins later, and starts from a
	// snapshot.
	Founders []Member
	// CheckpointEntries is the number of applied entries after which a checkpoint is due.
	CheckpointEntries int
}

// Journal is this member's replica of the journal. It lives on the loop, but any
// goroutine may call View, HasState and VerifyIndex.
type Journal struct {
	config       Config
	group        *host.Group
	observer     Observer
	checkpointer *checkpointer

	// contents is the state after the last applied entry. Only steps change it.
	contents contents
	// applying is true while a job applies entries to a clone of contents. The clone will
	// replace contents, so contents must not change meanwhile.
	applying bool
	view     atomic.Pointer[View]
	// lastIndexAtOpen is where the log ended at Open, so the member's last run applied
	// nothing beyond it. It never changes.
	lastIndexAtOpen raftimpl.Index
}

// Open reads the last checkpoint and starts the Raft group. Start must follow before the
// loop runs.
func Open(c Config) (*Journal, error) {
	cp, saved, err := openCheckpointer(c)
	if err != nil {
		return nil, err
	}
	j := &Journal{config: c, checkpointer: cp, contents: saved}
	j.publish()
	j.group = c.Host.Start(host.Options{ID: GroupID, Machine: j, From: j.progress()})
	j.lastIndexAtOpen = j.group.LastIndex()
	return j, nil
}

// Start sets the observer, and shows it the state that Open has read.
func (j *Journal) Start(o Observer) {
	j.observer = o
	j.loaded()
	loop.Every(j.config.Loop, trimTick, func() {
		if !j.applying && j.config.Trimmer.Trim(j.contents.ledger) {
			j.publish()
		}
	})
}

// Group returns the journal's Raft group.
func (j *Journal) Group() *host.Group { return j.group }

// View returns the latest view.
func (j *Journal) View() *View { return j.view.Load() }

// State returns the committed state. The caller must not change it, and must clone it to
// keep it beyond the current step.
func (j *Journal) State() *State { return j.contents.state }

// progress tells Raft what has been applied. It is zero for a member that still waits
// for its first snapshot.
func (j *Journal) progress() host.Progress {
	if len(j.contents.state.Members) == 0 {
		return host.Progress{}
	}
	return host.Progress{Position: j.contents.applied, Members: j.contents.state.membership()}
}

// publish makes a view of the present contents. The clones share their trees with the
// originals, so this is cheap.
func (j *Journal) publish() *View {
	s := j.contents.state
	v := &View{Summary: s.Summary, Applied: j.contents.applied, Leases: s.Leases.Clone(), Ledger: j.contents.ledger.Clone(), Index: j.checkpointer.index}
	j.view.Store(v)
	return v
}

func (j *Journal) loaded() {
	j.config.Trimmer.Loaded(j.contents.ledger)
	j.observer.Loaded(j.publish())
}

// StatusChanged implements host.Machine.
func (j *Journal) StatusChanged(s host.Status) { j.observer.StatusChanged(s) }

// Apply implements host.Machine. It applies committed entries in this step, or in a job
// if one of them is large.
func (j *Journal) Apply(entries []raftimpl.Entry) {
	b := committedEntries{entries: entries, contents: j.contents, index: j.checkpointer.index}
	if !slices.ContainsFunc(entries, func(e raftimpl.Entry) bool { return len(e.Data) > largeEntryBytes }) {
		if err := b.run(); err != nil {
			j.config.Fail(err)
			return
		}
		j.applied(&b)
		return
	}
	j.applying = true
	b.contents = j.contents.clone()
	j.config.FlushTracker.Run("applying the journal", b.run, func() {
		j.applying = false
		j.applied(&b)
	})
}

// applied makes a batch visible: to readers first, then to Raft, and then to the
// observer, which answers the writes.
func (j *Journal) applied(b *committedEntries) {
	j.contents = b.contents
	for i := range b.records {
		if e, ok := b.records[i].Effect.(UpdateRegions); ok {
			j.config.Trimmer.Applied(e.Update)
		}
	}
	view := j.publish()
	j.group.Applied(j.progress())
	j.observer.Applied(view, b.records)

	j.checkpointer.maintainIndex(b.hasFullPage, view.SafePoint)
	j.checkpointer.countApplied(b.entries)
	if j.checkpointer.isDue() {
		j.checkpoint(func() {})
	}
}

// Checkpoint takes a checkpoint now, and runs saved once that lets the log be cut. It
// does nothing, and never runs saved, if the journal is busy or has applied no entry
// since the last checkpoint.
func (j *Journal) Checkpoint(saved func()) {
	if cp := j.checkpointer; !j.applying && !cp.checkpointing && !cp.installing && cp.entries > 0 {
		j.checkpoint(saved)
	}
}

func (j *Journal) checkpoint(saved func()) {
	index := j.contents.applied.Index
	j.checkpointer.checkpoint(j.contents.clone(), func() {
		j.group.Durable(index)
		j.config.Logger.Info("trimmed the journal", "index", index)
		j.config.Trace.Emit(trace.Event{Kind: trace.JournalCheckpointed})
		saved()
	})
}

// OpenSnapshot implements host.Machine.
func (j *Journal) OpenSnapshot() host.SnapshotSource {
	return &snapshotSource{journal: j, contents: j.contents.clone(), index: j.checkpointer.index, next: j.contents.state.Compacted}
}

// ReceiveSnapshot implements host.Machine.
func (j *Journal) ReceiveSnapshot(host.Progress, []byte) (host.SnapshotSink, error) {
	return &snapshotSink{journal: j, contents: newContents(nil)}, nil
}

// HasState reports whether the journal has any state. A member that joins has none until
// its first snapshot.
func (j *Journal) HasState() bool { return len(j.View().Members) > 0 }

// VerifyIndex reads the change index from the compaction point on. It returns an error
// that wraps mvcc.ErrDamaged if a page is unreadable or missing. It blocks, so steps
// must not call it.
func (j *Journal) VerifyIndex() error {
	before := j.View()
	err := before.Index.Read(before.Compacted, func(c mvcc.IndexedChange) bool { return c.Revision < before.Revision })
	if after := j.View(); after.Index != before.Index || after.SafePoint > max(before.Compacted, 0) {
		// The index was replaced or trimmed during the read, so the result says nothing.
		return j.VerifyIndex()
	}
	switch {
	case !errors.Is(err, mvcc.ErrCompacted):
		return err
	case before.Applied.Index < j.lastIndexAtOpen:
		// The last run may have trimmed it for a compaction that is still to be replayed.
		return nil
	default:
		return fmt.Errorf("the change index lacks a page: %w", mvcc.ErrDamaged)
	}
}

// committedEntries are a batch of entries on their way into contents.
type committedEntries struct {
	entries  []raftimpl.Entry
	contents contents
	index    *mvcc.ChangeIndex

	// run leaves the decoded records here, and whether the change index has a page that is
	// ready to be stored.
	records     []Record
	hasFullPage bool
}

// run applies each record to the state, and adds its writes to the tail and to the
// change index.
func (b *committedEntries) run() (err error) {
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
		for k := range rec.Writes {
			// The write is cloned because it can stay in the tail for long, if its region is
			// down, and must not keep the memory of its whole entry alive.
			ledger.Tail.Add(rec.Writes[k].Clone())
		}
		if len(rec.Writes) > 0 {
			b.hasFullPage = b.index.Append(mvcc.Change{Revision: state.Revision, Writes: rec.Writes}, state.garbage)
		}
		if e, ok := rec.Effect.(UpdateRegions); ok {
			ledger.Apply(e.Update)
		}
	}
	return nil
}
