// Package watch serves etcd's Watch streams from the changes that a member
// applies and the history in its store. It knows nothing of Raft, regions or
// gRPC's transport.
//
// A watcher is synced while it has a subscription, through which the Hub puts
// its events on the stream's queue. One that starts in the past, or whose queue
// is full, is behind: its stream reads for it from the History, so that a slow
// client costs a writer nothing and the member a bounded amount of memory.
package watch

import (
	"context"
	"fmt"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// History is the history that watchers read. Its methods block, and any goroutine
// may call them. An error other than mvcc.ErrCompacted is tried again after a pause.
type History interface {
	// Events returns, in order, the writes to keys in span of the whole
	// revisions from..through, where through <= upTo is as far as a bounded batch
	// got, and reports them to the claim in ctx. It returns mvcc.ErrCompacted if from is below the compaction point.
	Events(ctx context.Context, span mvcc.Span, from, upTo mvcc.Revision) (events []mvcc.KeyValue, through mvcc.Revision, err error)
	// Previous returns key as it was just before rev, if it existed, or
	// mvcc.ErrCompacted if that is no longer kept.
	Previous(ctx context.Context, key []byte, rev mvcc.Revision) (mvcc.KeyValue, bool, error)
}

// Config is what a Hub needs of its member.
type Config struct {
	History History
	// Header makes a response's header. Any goroutine may call it.
	Header func(mvcc.Revision) *pb.ResponseHeader
}

// Hub hands a member's changes to its synced watchers. Publish, Compact and
// Reset wait for no client and no History.
type Hub struct {
	config Config
	totals totals

	// mu also guards every queue and subscription.
	mu        sync.Mutex
	current   mvcc.Revision
	compacted mvcc.Revision
	written   int64 // counts the writes ever published
	synced    index
	matched   []*subscription // by the change being published
	queues    map[*queue]struct{}
	// queued counts the bytes ever put on queues, each event once. swept is its value at the last look for old ones.
	queued, swept int64
}

// NewHub returns a Hub at mvcc.FirstRevision, with nothing compacted.
func NewHub(config Config) *Hub {
	return &Hub{config: config, current: mvcc.FirstRevision, compacted: mvcc.NeverCompacted, queues: map[*queue]struct{}{}}
}

// subscription is one unbroken spell of a watcher being synced. Its queue gets
// every event from a revision on, or else a notice of where they stopped.
type subscription struct {
	watcher *watcher
	queue   *queue
	from    mvcc.Revision

	// events are its share of the change being published, unless the queue had no room.
	events     []*event
	bytes      int64
	overflowed bool
	// shed says that its queue holds a notice in place of its events.
	shed bool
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
		h.current, h.written = change.Revision, h.written+int64(len(change.Writes))
		if len(h.synced.all) > 0 {
			h.publish(change)
		}
	}
}

func (h *Hub) publish(change *mvcc.Change) {
	before := h.queued
	for i := 0; i < len(change.Writes) && len(h.synced.all) > 0; i++ {
		if h.match(&change.Writes[i]); h.queued-before > maxRevisionBytes {
			for _, sub := range h.matched {
				sub.overflowed = true
			}
			h.deliver()
		}
	}
	h.deliver()
	if h.queued-h.swept > windowBytes/4 {
		h.swept = h.queued
		for q := range h.queues {
			if q.olderThan(h.queued - windowBytes) {
				q.shed(&h.synced, h.queued)
			}
		}
	}
}

func (h *Hub) deliver() {
	for _, sub := range h.matched {
		d := delivery{sub: sub, revision: h.current}
		if sub.overflowed {
			h.synced.remove(sub)
		} else {
			d.events, d.bytes = sub.events, sub.bytes
		}
		sub.queue.push(d, h.queued)
		sub.events, sub.bytes = nil, 0
	}
	clear(h.matched)
	h.matched = h.matched[:0]
}

func (h *Hub) match(write *mvcc.Write) {
	var alone []*event
	h.synced.match(write.Key, func(sub *subscription) {
		if sub.overflowed || h.current < sub.from || !sub.watcher.wants(&write.KeyValue) {
			return
		}
		// Room is checked once for a revision, since a watcher gets all of it or none.
		if sub.events == nil {
			h.matched = append(h.matched, sub)
			if sub.overflowed = sub.queue.full(); sub.overflowed {
				return
			}
		}
		if alone == nil {
			alone = []*event{detachedEvent(write.KeyValue)}
			h.queued += write.Size() + write.ReplacedSize + eventOverhead
		}
		if sub.events == nil {
			sub.events = alone // has no spare capacity, so an append copies it
		} else {
			sub.events = append(sub.events, alone[0])
		}
		sub.queue.charge(alone[0], write.Size()+write.ReplacedSize)
		h.queued += referenceOverhead
		if sub.bytes += write.Size() + referenceOverhead; sub.watcher.prevKV {
			sub.bytes += write.ReplacedSize
		}
	})
}

// Compact moves the compaction point. It ends watchers that are behind it when they next read.
func (h *Hub) Compact(compacted mvcc.Revision) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.compacted = compacted
}

// Reset moves the Hub to a revision that the member reached without publishing
// what led there. Synced watchers read what they missed from the History.
func (h *Hub) Reset(current, compacted mvcc.Revision) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if current != h.current {
		for sub := range h.synced.all {
			sub.queue.push(delivery{sub: sub, revision: max(sub.from, h.current+1)}, h.queued)
		}
		h.synced = index{}
	}
	h.current, h.compacted = current, compacted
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

// subscribe queues w's events after the revision it returns, or from w.next if
// that is later. It returns no subscription if w has lost its permission.
func (h *Hub) subscribe(w *watcher, q *queue) (*subscription, mvcc.Revision) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if w.denial != nil {
		return nil, h.current
	}
	w.latest = &subscription{watcher: w, queue: q, from: max(w.next, h.current+1)}
	h.synced.add(w.latest)
	return w.latest, h.current
}

func (h *Hub) unsubscribe(sub *subscription) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.synced.remove(sub)
}

// open has the Hub look after a queue until forget is called.
func (h *Hub) open(q *queue) (forget func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.queues[q] = struct{}{}
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.queues, q)
	}
}

// take starts to empty q, which holds all that there is for it through the
// revision returned, but for the watchers that were revoked. takeMore goes on.
func (h *Hub) take(q *queue) (taken []delivery, more bool, revoked []*watcher, through mvcc.Revision) {
	h.mu.Lock()
	defer h.mu.Unlock()
	q.begin()
	taken, more = q.next()
	revoked, q.revoked = q.revoked, nil
	return taken, more, revoked, h.current
}

func (h *Hub) takeMore(q *queue) (taken []delivery, more bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return q.next()
}
