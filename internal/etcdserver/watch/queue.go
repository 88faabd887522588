package watch

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

const (
	// maxQueueBytes is exceeded by one revision at most.
	maxQueueBytes = 4 << 20
	// maxRevisionBytes is the most that one revision adds to all queues. Its watchers read a larger one from the History.
	maxRevisionBytes = 16 << 20
	// A queue is shed once windowBytes have been queued, for any stream, after
	// its oldest event. That bounds all queues together, whatever they share.
	windowBytes = 64 << 20
	// What an event takes beside its keys and values, and what a watcher's reference to it takes.
	eventOverhead     = 512
	referenceOverhead = 48
)

// delivery is a watcher's events of one revision. With none, it is the notice
// that the subscription ended just before that revision.
type delivery struct {
	sub      *subscription
	revision mvcc.Revision
	events   []*event
	bytes    int64 // of the response, about
}

// backlog is deliveries in order, and the Hub's count of queued bytes when the first came.
type backlog struct {
	deliveries []delivery
	since      int64
}

// queue is what waits for one stream's goroutine.
type queue struct {
	ready chan struct{}
	// due is what the stream is going through, and fresh what has come since it began.
	due, fresh backlog
	bytes      int64 // of fresh
	// charged is the last event paid for, which the stream's watchers share.
	charged *event
	// revoked are the watchers that have lost their permission, and whose client has yet to be told.
	revoked []*watcher
}

func (q *queue) full() bool { return q.bytes >= maxQueueBytes }

// charge accounts for one watcher's reference to e. Size includes the previous
// value, which a faster stream may attach to e while it waits here.
func (q *queue) charge(e *event, size int64) {
	q.bytes += referenceOverhead
	if q.charged != e {
		q.charged = e
		q.bytes += size + eventOverhead
	}
}

func (q *queue) push(d delivery, queued int64) {
	q.fresh.deliveries = append(q.fresh.deliveries, d)
	if len(q.fresh.deliveries) == 1 {
		q.fresh.since = queued
		q.wake()
	}
}

func (q *queue) wake() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// begin makes all that has come due. Nothing may be due yet.
func (q *queue) begin() {
	q.due, q.fresh, q.bytes, q.charged = q.fresh, backlog{}, 0, nil
}

// next takes only a little of what is due, since what a stream holds cannot be shed.
func (q *queue) next() (taken []delivery, more bool) {
	all, n := q.due.deliveries, 0
	for size := int64(0); n < len(all); n++ {
		if size += all[n].bytes + referenceOverhead; size > admission.Small && n > 0 {
			break
		}
	}
	if n == len(all) {
		q.due = backlog{}
		return all, false
	}
	taken, q.due.deliveries = slices.Clone(all[:n]), all[n:]
	clear(all[:n])
	return taken, true
}

func (q *queue) olderThan(queued int64) bool {
	older := func(b backlog) bool { return len(b.deliveries) > 0 && b.since < queued }
	return older(q.due) || older(q.fresh)
}

// shed drops every event, and leaves each of their subscriptions one notice.
func (q *queue) shed(synced *index, queued int64) {
	for _, b := range []*backlog{&q.due, &q.fresh} {
		var notices []delivery
		for _, d := range b.deliveries {
			if d.events == nil || !d.sub.shed {
				d.sub.shed, notices = true, append(notices, delivery{sub: d.sub, revision: d.revision})
				synced.remove(d.sub)
			}
		}
		*b = backlog{notices, queued}
	}
	q.bytes, q.charged = 0, nil
}
