package watch

import (
	"context"
	"errors"
	"runtime"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

const (
	// retryPause is how long watchers wait after a read of the History has failed.
	retryPause = 100 * time.Millisecond
	// previousOverhead is the memory of a previous version besides its key and value.
	previousOverhead = 160

	reasonTooLarge = "hmetcd: the events of one revision would take more than a quarter of the member's memory"
)

// unsyncedSet is the unsynced watchers of one stream. They take turns to replay one
// batch of history each, until they are synced again. Only the stream's goroutine
// uses it, so a replay goes no faster than the client reads, and holds one batch at a time.
type unsyncedSet struct {
	ctx         context.Context
	hub         *Hub
	sender      *sender
	reservation *admission.Reservation

	// waiting are the watchers in the order of their turns. Some may have ended meanwhile.
	waiting []*watcher
	// failed are those whose last read failed. They wait again once retryTimer fires.
	failed     []*watcher
	retryTimer <-chan time.Time
	// yieldTimer, unless it is nil, holds back the next batch in favour of writers.
	yieldTimer <-chan time.Time
}

func (u *unsyncedSet) len() int { return len(u.waiting) + len(u.failed) }

// ready reports whether replayNext may be called.
func (u *unsyncedSet) ready() bool { return len(u.waiting) > 0 && u.yieldTimer == nil }

// add makes w unsynced. next is the first revision that it has not been sent.
func (u *unsyncedSet) add(w *watcher, next mvcc.Revision) {
	u.hub.unsubscribe(w)
	w.next = next
	u.waiting = append(u.waiting, w)
}

// replayNext reads and sends one batch for the watcher whose turn it is.
//
// It subscribes the watcher before it reads. Under constant writes the current
// revision has always moved on by the time a read returns, but this way the queue
// already holds the difference, and a batch that reaches the subscription's start
// leaves the watcher synced. If the batch falls short, the subscription is ended
// and whatever it queued is skipped.
func (u *unsyncedSet) replayNext() {
	w := u.waiting[0]
	u.waiting[0] = nil
	u.waiting = u.waiting[1:]
	if w.ended {
		return
	}
	if _, compacted := u.hub.position(); w.next < compacted {
		u.readFailed(w, w.next, mvcc.ErrCompacted)
		return
	}
	current := u.hub.subscribe(w)
	if revoked := w.sub == nil; revoked || w.next > current {
		return
	}
	var (
		events  []*event
		through mvcc.Revision
		stats   batchStats
	)
	defer u.reservation.Release()
	err := u.reservation.Run(u.ctx, func() (err error) {
		began := time.Now()
		revisionBefore, writtenBefore := u.hub.published()
		events, through, err = u.readBatch(w, current)
		revision, written := u.hub.published()
		stats = batchStats{
			took:      time.Since(began),
			covered:   max(int64(len(events)), int64(through-w.next+1)),
			written:   written - writtenBefore,
			revisions: int64(revision - revisionBefore),
		}
		return err
	})
	if err != nil {
		u.readFailed(w, w.next, err)
		return
	}
	if unsent, err := u.sender.sendEvents(w, current, events); err != nil {
		u.readFailed(w, unsent, err)
		return
	}
	if through < current {
		if wait := stats.yield(runtime.GOMAXPROCS(0)); wait > 0 {
			u.yieldTimer = time.After(wait)
		}
		u.add(w, through+1)
	}
}

// readBatch returns w's next events, with their previous values if w wants those.
// It ends the batch early, between revisions, once the previous values are large
// or one of them cannot be read.
func (u *unsyncedSet) readBatch(w *watcher, upTo mvcc.Revision) (events []*event, through mvcc.Revision, err error) {
	history := u.hub.config.History
	writes, through, err := history.Events(u.ctx, w.span, w.next, upTo)
	if err != nil {
		return nil, 0, err
	}
	var previousBytes int64
	failed := false
	for i := range writes {
		write := &writes[i]
		if (failed || previousBytes >= maxResponseBytes) && write.Modified != writes[i-1].Modified {
			return events, write.Modified - 1, nil
		}
		if failed || !w.wants(write) {
			continue
		}
		e := newEvent(*write)
		events = append(events, e)
		// The event keeps an error, which sendEvents meets after it has sent the revisions before.
		p, err := e.proto(u.ctx, history, w)
		failed = err != nil
		if p.GetPrevKv() != nil {
			size := int64(len(p.PrevKv.Key)+len(p.PrevKv.Value)) + previousOverhead
			if err := u.reservation.Use(size, size); err != nil {
				return nil, 0, err
			}
			previousBytes += size
		}
	}
	return events, through, nil
}

// readFailed handles a failure to read what w needs of revision next. It cancels
// the watcher if the read can never succeed, and otherwise has it try again later.
func (u *unsyncedSet) readFailed(w *watcher, next mvcc.Revision, err error) {
	u.hub.unsubscribe(w)
	switch {
	case errors.Is(err, mvcc.ErrCompacted):
		// Clients start again at the revision named, so it must be past the one
		// that failed, even if only its previous values are gone. The header's
		// revision is zero in etcd too.
		_, compacted := u.hub.position()
		w.ended = true
		u.sender.send(0, &pb.WatchResponse{WatchId: w.id, Canceled: true, CompactRevision: int64(max(compacted, next+1))})
	case errors.Is(err, admission.ErrTooLarge):
		current, _ := u.hub.position()
		w.ended = true
		u.sender.send(current, &pb.WatchResponse{WatchId: w.id, Canceled: true, CancelReason: reasonTooLarge})
	default:
		w.next = next
		u.failed = append(u.failed, w)
		if u.retryTimer == nil {
			u.retryTimer = time.After(retryPause)
		}
	}
}

// retry gives the watchers whose read failed their turns again.
func (u *unsyncedSet) retry() {
	u.waiting = append(u.waiting, u.failed...)
	u.failed, u.retryTimer = nil, nil
}
