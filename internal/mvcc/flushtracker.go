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
	flushPoll = 100 * time.Millisecond
	// flushPatience is how long a write may wait for the memtable to fill by itself.
	flushPatience   = 3 * time.Second
	hurriedPatience = 500 * time.Millisecond
	erasedPerJob    = 4096
)

// FlushTracker does a Store's background work on a node's loop: it learns which
// writes would survive a power cut, and frees the space of what is unneeded.
type FlushTracker struct {
	store *Store
	loop  loop.Loop
	fail  func(error)

	waiting []flushWaiter // oldest first; a poll is under way while there are any
	hurried bool
	erasing []erasure // the first is under way

	safePoints  map[Revision]int
	discard     Revision // what the engine was last told; never above a safe point
	discardSoon func()
}

type flushWaiter struct {
	ticket engine.Ticket
	since  time.Time
	step   func()
}

type erasure struct {
	rest StoredSpan
	// whole says that nothing of the generation is left afterwards.
	whole bool
}

// NewFlushTracker reports a failure of the engine to fail.
func NewFlushTracker(s *Store, l loop.Loop, fail func(error)) *FlushTracker {
	k := &FlushTracker{store: s, loop: l, fail: fail, safePoints: map[Revision]int{}}
	k.discardSoon = loop.Coalesce(l, k.setDiscard)
	return k
}

// Run does work in a job and then, unless it failed, which stops the node, runs done.
func (k *FlushTracker) Run(what string, work func() error, done func()) {
	var err error
	k.loop.Go(func() { err = work() }, func() {
		if err != nil {
			k.fail(fmt.Errorf("%s: %w", what, err))
			return
		}
		done()
	})
}

// AfterFlush runs step once the write with this ticket would survive a power cut.
func (k *FlushTracker) AfterFlush(ticket engine.Ticket, step func()) {
	k.waiting = append(k.waiting, flushWaiter{ticket, k.loop.Now(), step})
	if len(k.waiting) == 1 {
		k.loop.After(flushPoll, k.poll)
	}
}

// FlushSoon has the writes that are waited for flushed sooner than usual.
func (k *FlushTracker) FlushSoon() { k.hurried = true }

func (k *FlushTracker) poll() {
	waited := k.loop.Now().Sub(k.waiting[0].since)
	force := waited >= flushPatience || (k.hurried && waited >= hurriedPatience)
	k.hurried = k.hurried && !force
	var flushed engine.Ticket
	k.Run("flushing the store", func() (err error) {
		if force {
			if err := k.store.Flush(); err != nil {
				return err
			}
		}
		flushed, err = k.store.engine.Flushed()
		return err
	}, func() {
		var due []func()
		k.waiting = slices.DeleteFunc(k.waiting, func(w flushWaiter) bool {
			if w.ticket <= flushed {
				due = append(due, w.step)
			}
			return w.ticket <= flushed
		})
		if len(k.waiting) > 0 {
			k.loop.After(flushPoll, k.poll)
		}
		for _, step := range due {
			step()
		}
	})
}

// Hold keeps what a read at safe point or later needs, in every generation, until
// it is released. The engine discards below the lowest safe point that is held.
// That point rises only in a later step, so the holds of one step, or of a
// node that is starting, may come in any order.
func (k *FlushTracker) Hold(safePoint Revision) (release func()) {
	if k.safePoints[safePoint]++; safePoint < k.discard {
		k.setDiscard()
	} else if len(k.safePoints) == 1 {
		k.discardSoon()
	}
	return func() {
		if k.safePoints[safePoint]--; k.safePoints[safePoint] == 0 {
			delete(k.safePoints, safePoint)
			k.discardSoon()
		}
	}
}

func (k *FlushTracker) setDiscard() {
	lowest := endOfTime
	for safePoint := range k.safePoints {
		lowest = min(lowest, safePoint)
	}
	if lowest != endOfTime {
		k.discard = max(lowest, 0)
		k.store.engine.Discard(engine.Version(k.discard))
	}
}

// Erase frees an extent that no flushed state names any more. If whole is set,
// nothing else of its generation is in use either.
func (k *FlushTracker) Erase(x StoredSpan, whole bool) {
	if whole {
		x.Span = Span{}
	}
	k.erasing = append(k.erasing, erasure{x, whole})
	if len(k.erasing) == 1 {
		k.eraseSome()
	}
}

func (k *FlushTracker) eraseSome() {
	e := k.erasing[0]
	var resume []byte
	k.Run("erasing dropped data", func() (err error) {
		resume, err = k.store.engine.Erase(e.rest.keys(), erasedPerJob)
		if err == nil && resume == nil && e.whole {
			err = k.store.retire(e.rest.Generation)
		}
		// What cannot be read cannot be erased. It goes when the whole store does.
		if errors.Is(err, ErrDamaged) {
			return nil
		}
		return err
	}, func() {
		if k.erasing[0].rest.Span.Start = resume; resume == nil {
			k.erasing = k.erasing[1:]
		}
		if len(k.erasing) > 0 {
			k.eraseSome()
		}
	})
}
