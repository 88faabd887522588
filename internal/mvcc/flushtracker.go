package mvcc

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

const (
	// flushPoll is how often the engine is asked how far it has flushed, while anyone waits for that.
	flushPoll = 100 * time.Millisecond
	// flushTimeout is how long a waiter lets the memtable fill and flush by itself, before a flush is forced.
	flushTimeout = 3 * time.Second
	// urgentFlushTimeout takes the place of flushTimeout after FlushSoon.
	urgentFlushTimeout = 500 * time.Millisecond
	// Each flush costs a memtable of padding. So with less than quietBytes to flush, a waiter
	// that only wants to cut a log lets QuietFlushTimeout pass.
	quietBytes               = 4 << 20
	defaultQuietFlushTimeout = 10 * time.Minute
	// maxUnflushedBytes forces a flush at once. Large values do not fill the memtable, and
	// the Raft logs that hold them stay in memory until it is flushed.
	maxUnflushedBytes = 64 << 20
	// erasedPerJob is how many versions one job erases.
	erasedPerJob = 4096
)

// FlushTracker is how code on a node's loop uses the Store without blocking. A write to the
// store is not durable until the engine flushes it, and a Raft log may be cut only after that,
// so the tracker tells the loop when it has happened. It also frees space: it lets the engine
// discard the versions below every GC safe point that is held, and it erases dropped data. All
// its methods are called on the loop.
type FlushTracker struct {
	// QuietFlushTimeout is for AfterRoutineFlush. It may be changed before the loop runs.
	QuietFlushTimeout time.Duration

	store *Store
	loop  loop.Loop
	fail  func(error)

	// waiting is oldest first. A poll is scheduled or running whenever it is not empty.
	waiting []flushWaiter
	// flushedBytes is how many of the bytes that the store has written are known to be flushed.
	flushedBytes int64
	// urgent is set by FlushSoon, and immediate by FlushNow, until the next forced flush.
	urgent, immediate bool
	// erasing is a queue, whose first erasure is under way.
	erasing []erasure

	// safePoints counts the holds on each safe point.
	safePoints map[Revision]int
	// discard is what the engine was last told to discard below. It is never above a safe point that is held.
	discard Revision
	// discardSoon runs setDiscard in a later step.
	discardSoon func()
}

type flushWaiter struct {
	ticket engine.Ticket
	since  time.Time
	// written is the store's count of bytes at that time.
	written int64
	routine bool
	step    func()
}

type erasure struct {
	rest StoredSpan
	// whole says that nothing of the generation is left afterwards.
	whole bool
}

// NewFlushTracker returns a tracker that calls fail, on the loop, if the engine or a job fails.
func NewFlushTracker(s *Store, l loop.Loop, fail func(error)) *FlushTracker {
	t := &FlushTracker{QuietFlushTimeout: defaultQuietFlushTimeout, store: s, loop: l, fail: fail, safePoints: map[Revision]int{}}
	t.discardSoon = loop.Coalesce(l, t.setDiscard)
	return t
}

// Run does work in a job, and then runs done on the loop. If work fails, it calls the
// tracker's fail function instead, which stops the node. what describes the work in that
// error.
func (t *FlushTracker) Run(what string, work func() error, done func()) {
	var err error
	t.loop.Go(func() { err = work() }, func() {
		if err != nil {
			t.fail(fmt.Errorf("%s: %w", what, err))
			return
		}
		done()
	})
}

// AfterFlush runs step once the write with this ticket would survive a power cut.
func (t *FlushTracker) AfterFlush(ticket engine.Ticket, step func()) { t.await(ticket, false, step) }

// AfterRoutineFlush is AfterFlush for a step that nothing waits for. On a node with few writes it may take minutes.
func (t *FlushTracker) AfterRoutineFlush(ticket engine.Ticket, step func()) {
	t.await(ticket, true, step)
}

func (t *FlushTracker) await(ticket engine.Ticket, routine bool, step func()) {
	t.waiting = append(t.waiting, flushWaiter{ticket, t.loop.Now(), t.store.written.Load(), routine, step})
	if len(t.waiting) == 1 {
		t.loop.After(flushPoll, t.poll)
	}
}

// FlushSoon shortens the wait for the next forced flush, for a caller that is held up until
// AfterFlush runs a step.
func (t *FlushTracker) FlushSoon() { t.urgent = true }

// FlushNow is FlushSoon for a caller that holds much memory meanwhile. The next poll forces the flush.
func (t *FlushTracker) FlushNow() { t.immediate = true }

func (t *FlushTracker) mustForce() bool {
	now, unflushed := t.loop.Now(), t.store.written.Load()-t.flushedBytes
	switch waited := now.Sub(t.waiting[0].since); {
	case t.immediate, unflushed >= maxUnflushedBytes, waited >= t.QuietFlushTimeout:
		return true
	case t.urgent:
		return waited >= urgentFlushTimeout
	case unflushed >= quietBytes:
		return waited >= flushTimeout
	default:
		return slices.ContainsFunc(t.waiting, func(w flushWaiter) bool { return !w.routine && now.Sub(w.since) >= flushTimeout })
	}
}

func (t *FlushTracker) poll() {
	force := t.mustForce()
	t.urgent, t.immediate = t.urgent && !force, false
	var flushed engine.Ticket
	t.Run("flushing the store", func() (err error) {
		if force {
			if err := t.store.Flush(); err != nil {
				return err
			}
		}
		flushed, err = t.store.engine.Flushed()
		return err
	}, func() {
		var due []func()
		t.waiting = slices.DeleteFunc(t.waiting, func(w flushWaiter) bool {
			if w.ticket <= flushed {
				due = append(due, w.step)
				t.flushedBytes = max(t.flushedBytes, w.written)
			}
			return w.ticket <= flushed
		})
		if len(t.waiting) > 0 {
			t.loop.After(flushPoll, t.poll)
		}
		for _, step := range due {
			step()
		}
	})
}

// Hold keeps every version that a read at safePoint or later needs, in all generations, until
// release is called. The engine discards only below the lowest safe point that is held. That
// point rises only in a later step, so the holds of one step, or of a node that is starting,
// may come in any order.
func (t *FlushTracker) Hold(safePoint Revision) (release func()) {
	t.safePoints[safePoint]++
	if safePoint < t.discard {
		t.setDiscard()
	} else if len(t.safePoints) == 1 {
		t.discardSoon()
	}
	return func() {
		t.safePoints[safePoint]--
		if t.safePoints[safePoint] == 0 {
			delete(t.safePoints, safePoint)
			t.discardSoon()
		}
	}
}

func (t *FlushTracker) setDiscard() {
	lowest := maxRevision
	for safePoint := range t.safePoints {
		lowest = min(lowest, safePoint)
	}
	if lowest != maxRevision {
		t.discard = max(lowest, 0)
		t.store.engine.Discard(engine.Version(t.discard))
	}
}

// Erase frees x in the background. No flushed state may refer to x any more. If whole is set,
// nothing else in x's generation is in use either, and all of it is freed.
func (t *FlushTracker) Erase(x StoredSpan, whole bool) {
	if whole {
		x.Span = Span{}
	}
	t.erasing = append(t.erasing, erasure{x, whole})
	if len(t.erasing) == 1 {
		t.eraseSome()
	}
}

func (t *FlushTracker) eraseSome() {
	e := t.erasing[0]
	var resume []byte
	t.Run("erasing dropped data", func() (err error) {
		resume, err = t.store.engine.Erase(e.rest.keys(), erasedPerJob)
		if err == nil && resume == nil && e.whole {
			err = t.store.retire(e.rest.Generation)
		}
		// Versions that cannot be read cannot be erased. Their space comes back when the node is reseeded.
		if errors.Is(err, ErrDamaged) {
			return nil
		}
		return err
	}, func() {
		t.erasing[0].rest.Span.Start = resume
		if resume == nil {
			t.erasing = t.erasing[1:]
		}
		if len(t.erasing) > 0 {
			t.eraseSome()
		}
	})
}
