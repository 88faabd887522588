package journal

import (
	"errors"
	"fmt"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	// checkpointBytes of log call for a checkpoint, however few the entries.
	checkpointBytes = 32 << 20
	// coveredRecord holds the index of the last checkpoint that the store is complete for.
	coveredRecord = "j"
)

// checkpointer keeps the journal on disk, so that its log can be cut: the change
// index in the store, and the rest in a checkpoint file. It lives on the loop,
// and runs its jobs one at a time.
type checkpointer struct {
	store   *mvcc.Store
	flushes *mvcc.FlushTracker
	dir     disk.Dir
	index   *mvcc.ChangeIndex
	jobs    []checkpointerJob // the first is running

	storing       bool // a job that stores the index's pages is queued
	trimmed       mvcc.Revision
	checkpointing bool
	// installing holds back new jobs while a snapshot replaces all this.
	installing bool

	everyEntries     int
	entries, logSize int // since the last checkpoint
	lastSize         int
}

type checkpointerJob struct {
	what string
	work func() error
	done func()
}

// openCheckpointer returns the last checkpoint, or else the start of the cluster.
func openCheckpointer(c Config) (*checkpointer, contents, error) {
	img, generation, err := readCheckpoint(c.Dir)
	if err != nil {
		return nil, img, err
	}
	a := &checkpointer{store: c.Store, flushes: c.FlushTracker, dir: c.Dir, everyEntries: c.CheckpointEntries}
	if generation == 0 {
		img = newContents(c.Founders)
		a.index, err = c.Store.NewChangeIndex()
	} else if err = checkCovered(c.Store, img.applied.Index); err == nil {
		a.index, err = c.Store.OpenChangeIndex(generation, img.state.Revision)
	}
	return a, img, err
}

func cover(store *mvcc.Store, index raftimpl.Index) (engine.Ticket, error) {
	var w wire.Writer
	w.Uint(uint64(index))
	return store.SetRecords(mvcc.Record{Name: coveredRecord, Value: w})
}

func checkCovered(store *mvcc.Store, index raftimpl.Index) error {
	records, err := store.Records(coveredRecord)
	if err == nil && (len(records) == 0 || raftimpl.Index(wire.NewReader(records[0].Value).Uint()) < index) {
		return fmt.Errorf("the store's files are missing or older than the journal's checkpoint: %w", mvcc.ErrDamaged)
	}
	return err
}

func (a *checkpointer) run(what string, work func() error, done func()) {
	if a.jobs = append(a.jobs, checkpointerJob{what, work, done}); len(a.jobs) == 1 {
		a.runFirst()
	}
}

func (a *checkpointer) runFirst() {
	job := a.jobs[0]
	a.flushes.Run(job.what, job.work, func() {
		if a.jobs = a.jobs[1:]; len(a.jobs) > 0 {
			a.runFirst()
		}
		job.done()
	})
}

// keepIndex stores the index's full pages, and trims it below safe point.
func (a *checkpointer) keepIndex(pagesAreFull bool, safePoint mvcc.Revision) {
	if pagesAreFull && !a.storing {
		a.storing = true
		a.run("storing the change index", a.index.Store, func() { a.storing = false })
	}
	if index := a.index; safePoint > a.trimmed {
		a.trimmed = safePoint
		a.run("trimming the change index", func() error {
			// Pages that cannot be read go when the whole store does.
			if err := index.Trim(safePoint); !errors.Is(err, mvcc.ErrDamaged) {
				return err
			}
			return nil
		}, func() {})
	}
}

// wantsCheckpoint waits for as much log as the last image had bytes, so that a
// large state is not written over and over.
func (a *checkpointer) wantsCheckpoint(applied []raftimpl.Entry) bool {
	for _, e := range applied {
		a.entries++
		a.logSize += len(e.Data)
	}
	return !a.checkpointing && a.logSize >= a.lastSize && (a.entries >= a.everyEntries || a.logSize >= checkpointBytes)
}

// checkpoint saves a clone of the present image. The file is written only
// after the change index has been flushed that far.
func (a *checkpointer) checkpoint(img contents, saved func()) {
	a.checkpointing, a.entries, a.logSize = true, 0, 0
	index := a.index
	index.Seal()
	var ticket engine.Ticket
	a.run("storing the change index", func() (err error) {
		if err = index.Store(); err == nil {
			ticket, err = cover(a.store, img.applied.Index)
		}
		return err
	}, func() {
		a.flushes.AfterFlush(ticket, func() {
			if a.installing || a.index != index {
				a.checkpointing = false
				return
			}
			a.write(img, index.Generation(), saved)
		})
	})
}

func (a *checkpointer) write(img contents, index mvcc.Generation, saved func()) {
	size := 0
	a.run("writing the journal's checkpoint", func() error {
		chunks := img.encode()
		size = sizeOf(chunks)
		return writeCheckpoint(a.dir, index, chunks)
	}, func() {
		a.checkpointing, a.lastSize = false, size
		saved()
	})
}
