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
	// checkpointBytes is the size of applied entries after which a checkpoint is due,
	// however few they are.
	checkpointBytes = 48 << 20
	// coveredRecord names a record in the store. It holds the log index through which the
	// store has the change index. If the checkpoint file is ahead of it, the store has lost
	// files.
	coveredRecord = "j"
)

// checkpointer keeps the journal's applied state on disk, so that the log can be cut.
// The change index goes into the store, a page at a time, and everything else into the
// checkpoint file. The file is written last, so after a crash the store always has at
// least what the file refers to. The checkpointer lives on the loop, and runs its jobs
// one at a time, in order.
type checkpointer struct {
	store   *mvcc.Store
	flushes *mvcc.FlushTracker
	dir     disk.Dir
	index   *mvcc.ChangeIndex
	jobs    []checkpointerJob // the first is running

	// storing is true while a job that stores the index's full pages is queued or running.
	storing bool
	// trimmed is the safe point below which the index has been trimmed, or is about to be.
	trimmed mvcc.Revision
	// checkpointing is true from the start of a checkpoint until its file is written.
	checkpointing bool
	// installing is true while a snapshot is replacing the journal's state. No checkpoint
	// of the old state may be written then, because it could overwrite the snapshot's.
	installing bool

	entriesPerCheckpoint int
	// entries and logSize count the entries that were applied since the last checkpoint began.
	entries, logSize int
	// lastSize is the size of the last checkpoint that this run wrote.
	lastSize int
}

type checkpointerJob struct {
	what string
	work func() error
	done func()
}

// openCheckpointer also returns the contents of the last checkpoint or, if there is
// none, those of a new cluster.
func openCheckpointer(c Config) (*checkpointer, contents, error) {
	content, generation, err := readCheckpoint(c.Dir)
	if err != nil {
		return nil, content, err
	}
	cp := &checkpointer{store: c.Store, flushes: c.FlushTracker, dir: c.Dir, entriesPerCheckpoint: c.CheckpointEntries}
	if generation == 0 {
		content = newContents(c.Founders)
		cp.index, err = c.Store.NewChangeIndex()
	} else if err = checkCovered(c.Store, content.applied.Index); err == nil {
		cp.index, err = c.Store.OpenChangeIndex(generation, content.state.Revision)
	}
	return cp, content, err
}

// markCovered records that the store has the change index through a log index. The
// ticket says when that is durable.
func markCovered(store *mvcc.Store, index raftimpl.Index) (engine.Ticket, error) {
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

// run queues a job. done runs on the loop after it. An error from work stops the member.
func (cp *checkpointer) run(what string, work func() error, done func()) {
	cp.jobs = append(cp.jobs, checkpointerJob{what, work, done})
	if len(cp.jobs) == 1 {
		cp.runFirst()
	}
}

func (cp *checkpointer) runFirst() {
	job := cp.jobs[0]
	cp.flushes.Run(job.what, job.work, func() {
		cp.jobs = cp.jobs[1:]
		if len(cp.jobs) > 0 {
			cp.runFirst()
		}
		job.done()
	})
}

// maintainIndex stores the change index's full pages, and removes the pages below the
// safe point.
func (cp *checkpointer) maintainIndex(hasFullPage bool, safePoint mvcc.Revision) {
	if hasFullPage && !cp.storing {
		cp.storing = true
		cp.run("storing the change index", cp.index.Store, func() { cp.storing = false })
	}
	if index := cp.index; safePoint > cp.trimmed {
		cp.trimmed = safePoint
		cp.run("trimming the change index", func() error {
			// Damage need not stop the member here. The pages will go when the store is reseeded.
			if err := index.Trim(safePoint); !errors.Is(err, mvcc.ErrDamaged) {
				return err
			}
			return nil
		}, func() {})
	}
}

func (cp *checkpointer) countApplied(entries []raftimpl.Entry) {
	for _, e := range entries {
		cp.entries++
		cp.logSize += len(e.Data)
	}
}

// isDue reports whether enough log has been applied for a checkpoint. It waits for twice
// as many bytes as the last checkpoint had, so that a large state is not written over and over.
func (cp *checkpointer) isDue() bool {
	if cp.checkpointing || cp.logSize < 2*cp.lastSize {
		return false
	}
	return cp.entries >= cp.entriesPerCheckpoint || cp.logSize >= checkpointBytes
}

// checkpoint saves content, which must be a clone of the present contents, and then runs
// saved. It writes the file only after the change index has been flushed that far. If a
// snapshot comes in between, it gives up and saved never runs.
func (cp *checkpointer) checkpoint(content contents, saved func()) {
	cp.checkpointing = true
	// So much log came quickly, and more would gather in memory while the flush took its time.
	hurry := cp.logSize >= checkpointBytes
	cp.entries, cp.logSize = 0, 0
	index := cp.index
	index.Seal()
	var ticket engine.Ticket
	cp.run("storing the change index", func() (err error) {
		if err = index.Store(); err == nil {
			ticket, err = markCovered(cp.store, content.applied.Index)
		}
		return err
	}, func() {
		if hurry {
			cp.flushes.FlushNow()
		}
		cp.flushes.AfterFlush(ticket, func() {
			if cp.installing || cp.index != index {
				cp.checkpointing = false
				return
			}
			cp.write(content, index.Generation(), saved)
		})
	})
}

func (cp *checkpointer) write(content contents, index mvcc.Generation, saved func()) {
	size := 0
	cp.run("writing the journal's checkpoint", func() error {
		chunks := content.encode()
		size = sizeOf(chunks)
		return writeCheckpoint(cp.dir, index, chunks)
	}, func() {
		cp.checkpointing = false
		cp.lastSize = size
		saved()
	})
}
