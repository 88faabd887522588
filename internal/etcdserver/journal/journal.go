// Package journal is the state machine of the Raft group that orders all
// writes. It applies the sequencer's records and publishes views of the
// result. It evaluates no request, and knows nothing of clients or watchers.
package journal

import (
	"slices"
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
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

// Config is what a Journal needs besides its node.
type Config struct {
	Dir disk.Dir
	// Founders is empty for a member that joins later, and starts from a snapshot.
	Founders []Member
	// CheckpointEntries is how many entries call for a checkpoint.
	CheckpointEntries int
}

// Journal is this member's replica. But for View, it lives on the loop.
type Journal struct {
	env      multiregion.Env
	group    *host.Group
	observer Observer
	archive  *archive
	trimmer  *multiregion.Trimmer

	image    image
	applying bool // a job is building the next image
	view     atomic.Pointer[View]
	// loggedAtOpen is at least what the last run had applied. It never changes.
	loggedAtOpen raftimpl.Index
}

// Open reads the last checkpoint and starts the group. Start must follow before the loop runs.
func Open(env multiregion.Env, node *multiregion.Node, c Config) (*Journal, error) {
	a, img, err := openArchive(env, c)
	if err != nil {
		return nil, err
	}
	j := &Journal{env: env, archive: a, trimmer: multiregion.NewTrimmer(node), image: img}
	j.publish()
	j.group = env.Host.Start(host.Options{ID: GroupID, Machine: j, From: j.progress()})
	j.loggedAtOpen = j.group.LastIndex()
	return j, node.EraseOrphans(a.index.Generation())
}

// Start names the observer, and shows it the state that was read.
func (j *Journal) Start(o Observer) {
	j.observer = o
	j.loaded()
	loop.Every(j.env.Loop, trimTick, func() {
		if !j.applying && j.trimmer.Trim(j.image.ledger) {
			j.publish()
		}
	})
}

// Group is the journal's Raft group.
func (j *Journal) Group() *host.Group { return j.group }

// View returns the latest view, to any goroutine.
func (j *Journal) View() *View { return j.view.Load() }

// State returns the committed state, which only the journal changes.
func (j *Journal) State() *State { return j.image.state }

func (j *Journal) progress() host.Progress {
	if len(j.image.state.Members) == 0 {
		return host.Progress{}
	}
	return host.Progress{Position: j.image.applied, Members: j.image.state.membership()}
}

func (j *Journal) publish() *View {
	s := j.image.state
	v := &View{s.Summary, j.image.applied, s.Leases.Clone(), j.image.ledger.Clone(), j.archive.index}
	j.view.Store(v)
	return v
}

func (j *Journal) loaded() {
	j.trimmer.Loaded(j.image.ledger)
	j.observer.Loaded(j.publish())
}

// StatusChanged implements host.Machine.
func (j *Journal) StatusChanged(s host.Status) { j.observer.StatusChanged(s) }

// Apply implements host.Machine.
func (j *Journal) Apply(entries []raftimpl.Entry) {
	b := application{entries: entries, image: j.image, index: j.archive.index}
	if !slices.ContainsFunc(entries, func(e raftimpl.Entry) bool { return len(e.Data) > largeEntry }) {
		if err := b.run(); err != nil {
			j.env.Fail(err)
			return
		}
		j.applied(&b)
		return
	}
	j.applying, b.image = true, j.image.clone()
	j.env.FlushTracker.Run("applying the journal", b.run, func() {
		j.applying = false
		j.applied(&b)
	})
}

// application is one batch of entries going into an image.
type application struct {
	entries []raftimpl.Entry
	image   image
	index   *mvcc.ChangeIndex

	records      []Record
	pagesAreFull bool
}

func (b *application) run() (err error) {
	for _, e := range b.entries {
		if b.records, err = appendRecords(b.records, e.Data); err != nil {
			return err
		}
		b.image.applied = e.Position
	}
	state, ledger := b.image.state, b.image.ledger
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

func (j *Journal) applied(b *application) {
	j.image = b.image
	for i := range b.records {
		if e, ok := b.records[i].Effect.(UpdateRegions); ok {
			j.trimmer.Applied(e.Update)
		}
	}
	view := j.publish()
	j.group.Applied(j.progress())
	j.observer.Applied(view, b.records)

	j.archive.keepIndex(b.pagesAreFull, view.SafePoint)
	if j.archive.wantsCheckpoint(b.entries) {
		j.checkpoint(func() {})
	}
}
