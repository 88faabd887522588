package watch

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// These values are etcd's, and clients can see them.
const (
	defaultProgressInterval = 10 * time.Minute
	minProgressInterval     = 100 * time.Millisecond

	// automaticID asks the server to choose a watcher's ID.
	automaticID = 0
	// noID is in a response that belongs to no one watcher.
	noID = -1

	reasonEmptyRange  = "mvcc: watcher range is empty"
	reasonDuplicateID = "mvcc: duplicate watch ID provided on the WatchStream"
)

// A synced watcher gets a response for each revision, as in etcd. But if this many
// of its revisions are adjacent in what the stream took from the queue, the client
// is lagging, and they share one.
const backlogRevisions = 8

// Conn is the server's end of a Watch stream. Responses share their events, so Send must not change them.
type Conn interface {
	Send(*pb.WatchResponse) error
	Recv() (*pb.WatchRequest, error)
}

// Options are a stream's settings.
type Options struct {
	// FragmentBytes is the size from which a response is split into fragments, for a watcher that allows them.
	FragmentBytes int
	// ProgressInterval is the time between progress notifications. It is raised to
	// at least 100 ms, and zero means ten minutes.
	ProgressInterval time.Duration
	// WatcherBytes, if positive, is the memory that the watchers of all streams may take.
	WatcherBytes int64
	// Permit, if not nil, is asked before each watcher is created. The permission may
	// be revoked later, and the watcher then gets no revision that is published afterwards.
	Permit func(context.Context, auth.Call) (auth.Permission, error)
	// Translate turns a refusal or a revocation into the error that the client knows.
	// It must be set if Permit is.
	Translate func(error) error
	// EndOnDenial, if not nil, makes a revocation end the whole stream with the error
	// that it returns. othersRemain says that some watcher still has its permission.
	EndOnDenial func(denial error, othersRemain bool) error
}

// Serve runs one stream until conn fails or ctx ends, and returns the error or
// the cause. It does not wait for a Send or Recv in progress. The caller must
// end conn, as returning from a gRPC handler does, and that ends the goroutines.
func (h *Hub) Serve(ctx context.Context, conn Conn, o Options) error {
	ctx, fail := context.WithCancelCause(ctx)
	s := &stream{
		hub: h, options: o, ctx: ctx, fail: fail, reservation: admission.From(ctx),
		queue:    queue{ready: make(chan struct{}, 1)},
		sender:   sender{ctx: ctx, fail: fail, conn: conn, config: h.config, fragmentBytes: o.FragmentBytes},
		watchers: map[int64]*watcher{},
	}
	s.unsynced = unsyncedSet{ctx: ctx, hub: h, sender: &s.sender, reservation: s.reservation}
	requests := make(chan *pb.WatchRequest)
	go s.receive(conn, requests)
	go s.run(requests)
	<-ctx.Done()
	return context.Cause(ctx)
}

// stream is one client's Watch call, with its watchers. A single goroutine, run,
// owns it and does all the sending. That is what keeps answers in the order of
// their requests, and the fragments of a response together.
type stream struct {
	hub     *Hub
	options Options
	ctx     context.Context
	fail    context.CancelCauseFunc
	// reservation accounts for the memory of the events that are being sent.
	reservation *admission.Reservation

	queue    queue
	sender   sender
	unsynced unsyncedSet

	watchers map[int64]*watcher
	// nextID is where the search for a free automatic ID starts.
	nextID int64
	// counted is what the stream has added to the Hub's Totals.
	counted Totals
}

// receive passes the client's requests to run. It has a goroutine of its own, since Recv blocks.
func (s *stream) receive(conn Conn, requests chan<- *pb.WatchRequest) {
	for {
		request, err := conn.Recv()
		if err != nil {
			// A client that has closed its sending side still gets its events.
			if !errors.Is(err, io.EOF) {
				s.fail(err)
			}
			return
		}
		select {
		case requests <- request:
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *stream) run(requests <-chan *pb.WatchRequest) {
	// Jitter spreads out the streams that a restart opens together.
	interval := max(cmp.Or(s.options.ProgressInterval, defaultProgressInterval), minProgressInterval)
	progress := time.NewTicker(interval + rand.N(interval/10))
	defer progress.Stop()
	always := make(chan struct{})
	close(always)
	defer s.count(Totals{})
	s.hub.addQueue(&s.queue)
	defer s.hub.removeQueue(&s.queue)
	for s.ctx.Err() == nil {
		s.count(Totals{Streams: 1, Watchers: int64(len(s.watchers)), Unsynced: int64(s.unsynced.len())})
		// A batch of replay is one case among the others, so it starves none of them.
		var replay <-chan struct{}
		if s.unsynced.ready() {
			replay = always
		}
		select {
		case <-s.ctx.Done():
		case <-s.queue.ready:
			s.drain()
		case request := <-requests:
			s.handle(request)
		case <-progress.C:
			s.notifyProgress()
		case <-replay:
			s.unsynced.replayNext()
		case <-s.unsynced.retryTimer:
			s.unsynced.retry()
		case <-s.unsynced.yieldTimer:
			s.unsynced.yieldTimer = nil
		}
	}
	for _, w := range s.watchers {
		s.remove(w)
	}
}

// count makes now the stream's share of the Hub's Totals.
func (s *stream) count(now Totals) {
	if now != s.counted {
		s.hub.recount(s.counted, now)
		s.counted = now
	}
}

// drain sends what is queued. Every watcher that still has a subscription
// afterwards has been sent all of its events through the revision returned.
func (s *stream) drain() mvcc.Revision {
	items, more, revoked, current := s.hub.take(&s.queue)
	s.sendQueued(items)
	for more {
		items, more = s.hub.takeMore(&s.queue)
		s.sendQueued(items)
	}
	s.endRevoked(revoked, current)
	return current
}

// sendQueued sends items that were taken from the queue. It never waits for memory
// while it holds them. If there is none free, the watcher replays the events later.
func (s *stream) sendQueued(items []queueItem) {
	for len(items) > 0 {
		item, n := joinBacklog(items)
		last := items[n-1].revision
		clear(items[:n])
		items = items[n:]
		switch w := item.sub.watcher; {
		case w.sub != item.sub:
			// The item is left from a subscription that the stream has ended.
		case item.events == nil || !s.reservation.Reserve(item.bytes):
			s.unsynced.add(w, item.revision)
		default:
			if unsent, err := s.sender.sendEvents(w, last, item.events); err != nil {
				s.unsynced.readFailed(w, unsent, err)
			}
			s.reservation.Release()
		}
	}
}

// joinBacklog returns the next item to send, which stands for the first n. It joins
// several only as backlogRevisions says, and the result has the revision of the first.
func joinBacklog(items []queueItem) (joined queueItem, n int) {
	joined = items[0]
	for n < len(items) && items[n].sub == joined.sub && items[n].events != nil {
		n++
	}
	if n < backlogRevisions {
		return joined, 1
	}
	joined.events, joined.bytes = make([]*event, 0, n), 0
	for _, item := range items[:n] {
		joined.events = append(joined.events, item.events...)
		joined.bytes += item.bytes
	}
	return joined, n
}

// handle answers a request, and ignores one of a kind that it does not know. Each
// answer starts with a drain, so that it follows the events that were queued before it.
func (s *stream) handle(request *pb.WatchRequest) {
	switch {
	case request.GetCreateRequest() != nil:
		s.create(request.GetCreateRequest())
	case request.GetCancelRequest() != nil:
		s.cancel(request.GetCancelRequest().WatchId)
	case request.GetProgressRequest() != nil:
		s.answerProgress()
	}
}

func (s *stream) create(request *pb.WatchCreateRequest) {
	w := newWatcher(s.hub, &s.queue, request)
	var denial error
	if s.options.Permit != nil {
		w.permission, denial = s.options.Permit(s.ctx, w)
	}
	current := s.drain()
	if reason := s.refusal(w, cmp.Or(denial, s.hub.denialOf(w))); reason != "" {
		w.releasePermission()
		s.sender.send(current, &pb.WatchResponse{WatchId: noID, Created: true, Canceled: true, CancelReason: reason})
		return
	}
	if w.id == automaticID {
		for s.watchers[s.nextID] != nil {
			s.nextID++
		}
		w.id = s.nextID
		s.nextID++
	}
	s.watchers[w.id] = w
	s.hub.watcherBytes.Add(w.memory())
	_, w.compactedAtStart = s.hub.position()
	current = s.hub.subscribe(w)
	if w.start != 0 && w.start <= current {
		s.unsynced.add(w, w.start)
	}
	s.sender.send(current, &pb.WatchResponse{WatchId: w.id, Created: true})
}

// refusal returns the reason why w cannot be created, or "" if it can.
func (s *stream) refusal(w *watcher, denial error) string {
	switch {
	case w.start < 0:
		return rpctypes.ErrCompacted.Error()
	case denial != nil:
		return s.options.Translate(denial).Error()
	case w.span.Empty():
		return reasonEmptyRange
	case w.id != automaticID && s.watchers[w.id] != nil:
		return reasonDuplicateID
	case s.options.WatcherBytes > 0 && s.hub.watcherBytes.Load()+w.memory() > s.options.WatcherBytes:
		return rpctypes.ErrTooManyRequests.Error()
	}
	return ""
}

func (s *stream) cancel(id int64) {
	if s.watchers[id] == nil {
		return
	}
	current := s.drain()
	// The drain has removed the watcher already if it was revoked.
	if w := s.watchers[id]; w != nil {
		s.remove(w)
		s.sender.send(current, &pb.WatchResponse{WatchId: id, Canceled: true})
	}
}

// remove ends w, and frees its ID.
func (s *stream) remove(w *watcher) {
	w.releasePermission()
	s.hub.unsubscribe(w)
	w.ended = true
	delete(s.watchers, w.id)
	s.hub.watcherBytes.Add(-w.memory())
}

// answerProgress answers a progress request. The client applies the answer to all
// of the stream's watchers, so there is none unless all have reached the current revision.
func (s *stream) answerProgress() {
	current := s.drain()
	for _, w := range s.watchers {
		if !w.reached(current) {
			return
		}
	}
	if len(s.watchers) > 0 {
		s.sender.send(current, &pb.WatchResponse{WatchId: noID})
	}
}

// notifyProgress sends the periodic notification to each watcher that asked for it
// and has had no events since the last interval.
func (s *stream) notifyProgress() {
	current := s.drain()
	for _, id := range slices.Sorted(maps.Keys(s.watchers)) {
		w := s.watchers[id]
		if w.progressNotify && !w.sentEvents && w.reached(current) {
			s.sender.send(current, &pb.WatchResponse{WatchId: id})
		}
		w.sentEvents = false
	}
}

// endRevoked ends the watchers that have lost their permission. The queue has been sent through current.
func (s *stream) endRevoked(revoked []*watcher, current mvcc.Revision) {
	for _, w := range revoked {
		// It may have ended already, or be the one that create is about to refuse.
		if w.ended || s.watchers[w.id] != w {
			continue
		}
		// Releasing the permission waits for the change of users or roles to finish,
		// so endAfterDenial sees every watcher that this change revokes.
		s.remove(w)
		denial := s.options.Translate(s.hub.denialOf(w))
		if s.options.EndOnDenial != nil {
			s.endAfterDenial(denial, current)
			return
		}
		s.sender.send(current, &pb.WatchResponse{WatchId: w.id, Canceled: true, CancelReason: denial.Error()})
	}
}

// endAfterDenial ends the whole stream. It first tells the watchers that keep their
// permission how far they have come, so that the client resumes each exactly there.
func (s *stream) endAfterDenial(denial error, current mvcc.Revision) {
	othersRemain := false
	for _, w := range s.watchers {
		if w.ended || s.hub.denialOf(w) != nil {
			continue
		}
		othersRemain = true
		if w.reached(current) {
			s.sender.send(current, &pb.WatchResponse{WatchId: w.id})
		}
	}
	s.fail(s.options.EndOnDenial(denial, othersRemain))
}
