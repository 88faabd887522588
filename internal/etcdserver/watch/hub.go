package watch

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// History is where watchers read past events and previous values. Replay is the
// one that members use. Its methods block, and any goroutine may call them.
// mvcc.ErrCompacted and admission.ErrTooLarge cancel the watcher. After any other
// error the read is tried again, following a pause.
type History interface {
	// Events returns, in order, the writes to span in the revisions from..through.
	// It reads one bounded batch of whole revisions, so through may be lower than
	// upTo, and it charges the batch to the admission.Reservation in ctx. It returns
	// mvcc.ErrCompacted if from is below the compaction point.
	Events(ctx context.Context, span mvcc.Span, from, upTo mvcc.Revision) (events []mvcc.KeyValue, through mvcc.Revision, err error)
	// Previous returns key as it was just before rev, and whether it existed then.
	// It returns mvcc.ErrCompacted if that version is no longer kept.
	Previous(ctx context.Context, key []byte, rev mvcc.Revision) (mvcc.KeyValue, bool, error)
}

// Config is what a Hub needs of its member.
type Config struct {
	History History
	// Header makes a response's header. Any goroutine may call it.
	Header func(mvcc.Revision) *pb.ResponseHeader
}

// Hub hands a member's changes to its synced watchers. It is where the member's
// loop meets the streams' goroutines: the loop calls Publish, Compact and Reset,
// and the streams subscribe watchers and take from their queues. Nobody holds its
// lock while waiting for a client or for the History, so the loop waits for neither.
type Hub struct {
	config Config

	// These are the Totals, which each stream adds its own share to.
	streams, watchers, unsynced atomic.Int64
	// watcherBytes is the memory of all streams' watchers, which Options.WatcherBytes limits.
	watcherBytes atomic.Int64

	// mu guards the fields below, and also every queue and subscription.
	mu sync.Mutex
	// current is the last revision published, and compacted is the compaction point.
	current, compacted mvcc.Revision
	// written counts all writes ever published. Replays pace themselves by it.
	written int64
	synced  index
	// matched has the subscriptions that the revision being published has matched so far.
	matched  []*subscription
	queues   map[*queue]struct{}
	previous previousCache
	// queued counts the bytes ever put on queues, where an event that several share
	// counts once. It is the clock by which a queue's age is measured. swept is its
	// value when the queues were last checked for old events.
	queued, swept int64
}

// NewHub returns a Hub at mvcc.FirstRevision, with nothing compacted.
func NewHub(config Config) *Hub {
	return &Hub{config: config, current: mvcc.FirstRevision, compacted: mvcc.NeverCompacted, queues: map[*queue]struct{}{}}
}

// subscription is one unbroken period in which a watcher is synced. The queue gets
// each of the watcher's events from a revision on, until it gets a notice of where
// they stopped. A watcher that is synced again has a new subscription, which is how
// its stream recognises what is left in the queue from the old one.
type subscription struct {
	watcher *watcher
	queue   *queue
	from    mvcc.Revision

	// events are the watcher's share of the revision being published, and bytes is
	// about their size in a response.
	events []*event
	bytes  int64
	// overflowed says that there was no room for that revision, which ends the subscription.
	overflowed bool
	// evicted says that its queued events were dropped, and a notice took their place.
	evicted bool
}

// Publish announces the next revisions, which the History must already be able to read.
func (h *Hub) Publish(changes []mvcc.Change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range changes {
		change := &changes[i]
		if change.Revision != h.current+1 {
			panic(fmt.Sprintf("watch: revision %d published after %d", change.Revision, h.current))
		}
		h.current = change.Revision
		h.written += int64(len(change.Writes))
		if len(h.synced.all) > 0 {
			h.publish(change)
		}
	}
}

// publish queues one revision for the synced watchers. Each gets all of its events
// of that revision, or none of them and becomes unsynced.
func (h *Hub) publish(change *mvcc.Change) {
	before := h.queued
	for i := 0; i < len(change.Writes) && len(h.synced.all) > 0; i++ {
		h.match(&change.Writes[i])
		if h.queued-before > maxRevisionBytes {
			// The revision is too large to queue, so its watchers will replay it.
			for _, sub := range h.matched {
				sub.overflowed = true
			}
			h.enqueueMatched()
		}
	}
	h.enqueueMatched()
	h.evictOldQueues()
}

// match adds a write to the events of each synced watcher that wants it. They all share one event.
func (h *Hub) match(write *mvcc.Write) {
	// shared holds just that event. It has no spare capacity, so an append copies it.
	var shared []*event
	wantsPrevious := false
	h.synced.match(write.Key, func(sub *subscription) {
		if sub.overflowed || h.current < sub.from || !sub.watcher.wants(&write.KeyValue) {
			return
		}
		// Room is checked once for a revision, since a watcher gets all of it or none.
		if sub.events == nil {
			h.matched = append(h.matched, sub)
			if sub.queue.full() {
				sub.overflowed = true
				return
			}
		}
		if shared == nil {
			shared = []*event{detachedEvent(write.KeyValue)}
			h.queued += write.Size() + write.ReplacedSize + eventOverhead
		}
		if sub.events == nil {
			sub.events = shared
		} else {
			sub.events = append(sub.events, shared[0])
		}
		sub.queue.charge(shared[0], write.Size()+write.ReplacedSize)
		h.queued += referenceOverhead
		sub.bytes += write.Size() + referenceOverhead
		if sub.watcher.prevKV {
			sub.bytes += write.ReplacedSize
			wantsPrevious = true
		}
	})
	if wantsPrevious {
		// The cache gets a copy, so that it does not keep the event and its expanded values in memory.
		shared[0].previous = h.previous.replace(new(shared[0].version))
	}
}

// enqueueMatched puts each matched subscription's events on its queue. One that
// overflowed is ended instead, and its queue gets the notice of that.
func (h *Hub) enqueueMatched() {
	for _, sub := range h.matched {
		item := queueItem{sub: sub, revision: h.current}
		if sub.overflowed {
			h.synced.remove(sub)
		} else {
			item.events, item.bytes = sub.events, sub.bytes
		}
		sub.queue.push(item, h.queued)
		sub.events, sub.bytes = nil, 0
	}
	clear(h.matched)
	h.matched = h.matched[:0]
}

// evictOldQueues enforces windowBytes. It looks at the queues four times in each window.
func (h *Hub) evictOldQueues() {
	if h.queued-h.swept <= windowBytes/4 {
		return
	}
	h.swept = h.queued
	for q := range h.queues {
		if q.olderThan(h.queued - windowBytes) {
			q.evict(&h.synced, h.queued)
		}
	}
}

// Compact moves the compaction point. An unsynced watcher that has not reached it
// is cancelled when its next batch is due.
func (h *Hub) Compact(compacted mvcc.Revision) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.compacted = compacted
}

// Reset moves the Hub to a revision that the member reached without applying each
// change, as after a snapshot. Synced watchers become unsynced, and replay what they missed.
func (h *Hub) Reset(current, compacted mvcc.Revision) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if current != h.current {
		for sub := range h.synced.all {
			sub.queue.push(queueItem{sub: sub, revision: max(sub.from, h.current+1)}, h.queued)
		}
		h.synced = index{}
	}
	h.current, h.compacted = current, compacted
}

// Totals counts what a Hub serves.
type Totals struct {
	Streams, Watchers int64
	// Unsynced counts the watchers that are replaying history and have yet to catch up.
	Unsynced int64
}

// Totals returns the present counts. Any goroutine may call it.
func (h *Hub) Totals() Totals {
	return Totals{h.streams.Load(), h.watchers.Load(), h.unsynced.Load()}
}

// The remaining methods are called by the streams' goroutines.

// recount replaces one stream's share of the Totals.
func (h *Hub) recount(before, now Totals) {
	h.streams.Add(now.Streams - before.Streams)
	h.watchers.Add(now.Watchers - before.Watchers)
	h.unsynced.Add(now.Unsynced - before.Unsynced)
}

func (h *Hub) position() (current, compacted mvcc.Revision) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.current, h.compacted
}

func (h *Hub) published() (current mvcc.Revision, writes int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.current, h.written
}

// subscribe makes w synced, and returns the current revision. The queue will get
// w's events after that revision, or from w.next if that is later. If w has lost
// its permission, w.sub is left nil.
func (h *Hub) subscribe(w *watcher) mvcc.Revision {
	h.mu.Lock()
	defer h.mu.Unlock()
	if w.denial == nil {
		w.sub = &subscription{watcher: w, queue: w.queue, from: max(w.next, h.current+1)}
		w.latest = w.sub
		h.synced.add(w.sub)
	}
	return h.current
}

// unsubscribe ends w's subscription, if it has one. Its stream will skip what was queued for it.
func (h *Hub) unsubscribe(w *watcher) {
	if w.sub == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.synced.remove(w.sub)
	w.sub = nil
}

// revoke stops w at the current revision for good, and wakes its stream to tell the client.
// Unlike the methods around it, it is called by whoever applies a change of users or roles.
func (h *Hub) revoke(w *watcher, denial error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	w.denial = denial
	h.synced.remove(w.latest)
	w.queue.revoked = append(w.queue.revoked, w)
	w.queue.wake()
}

// denialOf returns why w has lost its permission, or nil if it has not.
func (h *Hub) denialOf(w *watcher) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return w.denial
}

// addQueue includes a stream's queue in those that evictOldQueues checks.
func (h *Hub) addQueue(q *queue) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.queues[q] = struct{}{}
}

func (h *Hub) removeQueue(q *queue) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.queues, q)
}

// take starts to empty q, and returns its first items. If more is set, takeMore
// returns the next ones. Together they are everything for the stream through the
// revision returned, except that the revoked watchers' events stop earlier.
func (h *Hub) take(q *queue) (items []queueItem, more bool, revoked []*watcher, through mvcc.Revision) {
	h.mu.Lock()
	defer h.mu.Unlock()
	q.beginDrain()
	items, more = q.next()
	revoked, q.revoked = q.revoked, nil
	return items, more, revoked, h.current
}

func (h *Hub) takeMore(q *queue) (items []queueItem, more bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return q.next()
}
