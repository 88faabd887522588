package watch

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Three limits bound the memory of queued events. A watcher that meets any of them
// loses nothing: it becomes unsynced, and replays the events instead.
const (
	// maxQueueBytes limits what waits in one queue for the next drain. The last
	// revision that is let in may exceed it.
	maxQueueBytes = 4 << 20
	// maxRevisionBytes limits what one revision adds to all queues together.
	maxRevisionBytes = 16 << 20
	// windowBytes bounds all queues together, however their events are shared. A
	// queue is evicted once this much has been queued, for any stream, after its oldest event.
	windowBytes = 64 << 20
)

const (
	// eventOverhead is the memory of an event besides its keys and values.
	eventOverhead = 512
	// referenceOverhead is the memory of one watcher's reference to an event.
	referenceOverhead = 48
)

// queueItem is one watcher's events of one revision. An item without events is the
// notice that the subscription ended just before that revision.
type queueItem struct {
	sub      *subscription
	revision mvcc.Revision
	events   []*event
	// bytes is about the size of the events in a response.
	bytes int64
}

// itemList is items in the order they were queued.
type itemList struct {
	items []queueItem
	// since is what Hub.queued was when the first of them came.
	since int64
}

// queue holds what the Hub has for one stream, until the stream's goroutine takes
// it. The Hub's lock guards all of it but ready.
//
// It has two lists, so that a drain ends even under constant writes: the stream
// goes through what was there when it began, and later items wait for the next drain.
type queue struct {
	// ready holds a signal when the stream has something to drain.
	ready chan struct{}
	// draining is what is left of the drain under way, and incoming has come since that began.
	draining, incoming itemList
	// bytes is the memory of incoming.
	bytes int64
	// charged is the last event that was added to bytes, so that an event counts
	// once however many of the stream's watchers get it.
	charged *event
	// revoked are the watchers that have lost their permission, and whose client has yet to be told.
	revoked []*watcher
}

func (q *queue) full() bool { return q.bytes >= maxQueueBytes }

// charge accounts for one watcher's reference to e. The size includes the previous
// value, which a faster stream may attach to e while it waits here.
func (q *queue) charge(e *event, size int64) {
	q.bytes += referenceOverhead
	if q.charged != e {
		q.charged = e
		q.bytes += size + eventOverhead
	}
}

// push adds an item, and wakes the stream if it is the first. queued is Hub.queued.
func (q *queue) push(item queueItem, queued int64) {
	q.incoming.items = append(q.incoming.items, item)
	if len(q.incoming.items) == 1 {
		q.incoming.since = queued
		q.wake()
	}
}

func (q *queue) wake() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// beginDrain makes the incoming items the ones that next returns. The drain before must be complete.
func (q *queue) beginDrain() {
	q.draining, q.incoming = q.incoming, itemList{}
	q.bytes, q.charged = 0, nil
}

// next takes the drain's next items. It takes only a few, because the Hub cannot
// evict what a stream has taken, and the stream may then block on its client.
func (q *queue) next() (taken []queueItem, more bool) {
	all := q.draining.items
	n := 0
	for size := int64(0); n < len(all); n++ {
		size += all[n].bytes + referenceOverhead
		if size > admission.Small && n > 0 {
			break
		}
	}
	if n == len(all) {
		q.draining = itemList{}
		return all, false
	}
	taken = slices.Clone(all[:n])
	clear(all[:n])
	q.draining.items = all[n:]
	return taken, true
}

// olderThan reports whether an item came before Hub.queued had the given value.
func (q *queue) olderThan(queued int64) bool {
	older := func(list itemList) bool { return len(list.items) > 0 && list.since < queued }
	return older(q.draining) || older(q.incoming)
}

// evict drops every queued event and ends the subscriptions that they belong to.
// Each of those is left a notice at the revision of its first dropped event.
func (q *queue) evict(synced *index, queued int64) {
	for _, list := range []*itemList{&q.draining, &q.incoming} {
		var notices []queueItem
		for _, item := range list.items {
			if item.events == nil || !item.sub.evicted {
				item.sub.evicted = true
				notices = append(notices, queueItem{sub: item.sub, revision: item.revision})
				synced.remove(item.sub)
			}
		}
		*list = itemList{notices, queued}
	}
	q.bytes, q.charged = 0, nil
}
