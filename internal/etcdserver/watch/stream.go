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
)

// etcd's values, which clients can see.
const (
	defaultProgressInterval = 10 * time.Minute
	minProgressInterval     = 100 * time.Millisecond

	automaticID = 0
	noID        = -1

	reasonEmptyRange  = "mvcc: watcher range is empty"
	reasonDuplicateID = "mvcc: duplicate watch ID provided on the WatchStream"
)

const reasonTooLarge = "hmetcd: the events of one revision would take more than a quarter of the member's memory"

// Conn is the server's end of a Watch stream. Responses share their events, so Send must not change them.
type Conn interface {
	Send(*pb.WatchResponse) error
	Recv() (*pb.WatchRequest, error)
}

// Options are a stream's settings.
type Options struct {
	// FragmentBytes is the size from which a response is cut up, for a watcher that allows it.
	FragmentBytes int
	// ProgressInterval is at least 100 ms. Zero means ten minutes.
	ProgressInterval time.Duration
	// WatcherBytes, if positive, is the memory that the watchers of all streams may take.
	WatcherBytes int64
	// Permit, if not nil, is asked before each watcher is created. A watcher that is revoked gets no revision that is published later.
	Permit func(context.Context, auth.Call) (auth.Permission, error)
	// Translate turns a refusal or a revocation into the error that the client knows. Permit needs it.
	Translate func(error) error
	// EndOnDenial, if not nil, has a revocation end the whole stream, with the error that it returns.
	EndOnDenial func(denial error, othersRemain bool) error
}

// Serve runs one stream until conn fails or ctx ends, and returns the error or
// the cause. It does not wait for a Send or Recv in progress: the caller must
// end conn, as returning from a gRPC handler does, which ends the goroutines.
func (h *Hub) Serve(ctx context.Context, conn Conn, o Options) error {
	ctx, fail := context.WithCancelCause(ctx)
	s := &stream{
		hub: h, conn: conn, options: o, ctx: ctx, fail: fail, reservation: admission.From(ctx),
		queue:    queue{ready: make(chan struct{}, 1)},
		watchers: map[int64]*watcher{},
	}
	requests := make(chan *pb.WatchRequest)
	go s.receive(requests)
	go s.run(requests)
	<-ctx.Done()
	return context.Cause(ctx)
}

// stream is the state of the one goroutine that sends on a Conn. That alone
// keeps answers in the order of their requests, and fragments together.
type stream struct {
	hub     *Hub
	conn    Conn
	options Options
	ctx     context.Context
	fail    context.CancelCauseFunc
	queue   queue
	// reservation is the memory of the events that it is sending.
	reservation *admission.Reservation

	watchers map[int64]*watcher
	nextID   int64
	// behind take turns at the History. Those that it failed are paused until resume fires.
	behind []*watcher
	paused []*watcher
	resume <-chan time.Time
	// rested, unless nil, holds back the next turn.
	rested  <-chan time.Time
	counted Totals
}

func (s *stream) receive(requests chan<- *pb.WatchRequest) {
	for {
		request, err := s.conn.Recv()
		if err != nil {
			// A client that has no more to say still listens.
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
	defer s.hub.open(&s.queue)()
	for s.ctx.Err() == nil {
		s.count(s.share())
		var turn <-chan struct{}
		if len(s.behind) > 0 && s.rested == nil {
			turn = always
		}
		select {
		case <-s.ctx.Done():
		case <-s.queue.ready:
			s.drain()
		case request := <-requests:
			s.handle(request)
		case <-progress.C:
			s.notifyProgress()
		case <-s.resume:
			s.behind, s.paused, s.resume = append(s.behind, s.paused...), nil, nil
		case <-s.rested:
			s.rested = nil
		case <-turn:
			s.catchUpNext()
		}
	}
	for _, w := range s.watchers {
		s.remove(w)
	}
}

// remove ends w, and frees its ID.
func (s *stream) remove(w *watcher) {
	w.release()
	s.unsubscribe(w)
	w.ended = true
	delete(s.watchers, w.id)
	s.hub.totals.bytes.Add(-w.memory())
}

// handle ignores a request of a kind that it does not know.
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
	w := newWatcher(s, request)
	var denial error
	if s.options.Permit != nil {
		w.permission, denial = s.options.Permit(s.ctx, w)
	}
	current := s.drain()
	if reason := s.refusal(w, cmp.Or(denial, s.hub.denialOf(w))); reason != "" {
		w.release()
		s.send(current, &pb.WatchResponse{WatchId: noID, Created: true, Canceled: true, CancelReason: reason})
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
	s.hub.totals.bytes.Add(w.memory())
	_, w.compactedAtStart = s.hub.position()
	w.sub, current = s.hub.subscribe(w, &s.queue)
	if w.start != 0 && w.start <= current {
		s.fallBehind(w, w.start)
	}
	s.send(current, &pb.WatchResponse{WatchId: w.id, Created: true})
}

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
	case s.options.WatcherBytes > 0 && s.hub.totals.bytes.Load()+w.memory() > s.options.WatcherBytes:
		return rpctypes.ErrTooManyRequests.Error()
	}
	return ""
}

func (s *stream) cancel(id int64) {
	if s.watchers[id] == nil {
		return
	}
	current := s.drain()
	if w := s.watchers[id]; w != nil { // unless the drain found it revoked
		s.remove(w)
		s.send(current, &pb.WatchResponse{WatchId: id, Canceled: true})
	}
}

// answerProgress speaks for all of the stream's watchers, or not at all.
func (s *stream) answerProgress() {
	current := s.drain()
	for _, w := range s.watchers {
		if !w.reached(current) {
			return
		}
	}
	if len(s.watchers) > 0 {
		s.send(current, &pb.WatchResponse{WatchId: noID})
	}
}

func (s *stream) notifyProgress() {
	current := s.drain()
	for _, id := range slices.Sorted(maps.Keys(s.watchers)) {
		w := s.watchers[id]
		if w.progressNotify && !w.sentEvents && w.reached(current) {
			s.send(current, &pb.WatchResponse{WatchId: id})
		}
		w.sentEvents = false
	}
}
