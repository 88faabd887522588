package watch

import (
	"errors"
	"runtime"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

const (
	// retryPause is how long a watcher waits after the History has failed it.
	retryPause = 100 * time.Millisecond
	// previousOverhead is what a previous version takes beside its key and value.
	previousOverhead = 160
	// A synced watcher gets a response for each revision, as in etcd, unless so many
	// of them are adjacent in what its stream took from the queue. Those share one.
	backlogRevisions = 8
)

// drain sends what is queued. Every watcher that still has a subscription
// afterwards has been sent all of its events through the revision returned.
func (s *stream) drain() mvcc.Revision {
	deliveries, more, revoked, current := s.hub.take(&s.queue)
	for s.deliver(deliveries); more; s.deliver(deliveries) {
		deliveries, more = s.hub.takeMore(&s.queue)
	}
	s.endRevoked(revoked, current)
	return current
}

// deliver does not wait for memory with events in its hands. The History has them too.
func (s *stream) deliver(deliveries []delivery) {
	for len(deliveries) > 0 {
		d, n := joinBacklog(deliveries)
		last := deliveries[n-1].revision
		clear(deliveries[:n])
		deliveries = deliveries[n:]
		switch w := d.sub.watcher; {
		case w.sub != d.sub:
		case d.events == nil || !s.reservation.Reserve(d.bytes):
			s.fallBehind(w, d.revision)
		default:
			s.sendEvents(w, last, d.events)
			s.reservation.Release()
		}
	}
}

// joinBacklog returns the first n deliveries as one, which has the revision of the first.
func joinBacklog(deliveries []delivery) (joined delivery, n int) {
	joined = deliveries[0]
	for n < len(deliveries) && deliveries[n].sub == joined.sub && deliveries[n].events != nil {
		n++
	}
	if n < backlogRevisions {
		return joined, 1
	}
	joined.events, joined.bytes = make([]*event, 0, n), 0
	for _, d := range deliveries[:n] {
		joined.events, joined.bytes = append(joined.events, d.events...), joined.bytes+d.bytes
	}
	return joined, n
}

// catchUpNext reads one batch for the watcher whose turn it is.
//
// It subscribes before it reads. Under constant writes the present has always
// moved on by the time a read returns, but this way the queue already holds the
// difference. If the batch falls short, the subscription and what it queued are dropped.
func (s *stream) catchUpNext() {
	w := s.behind[0]
	s.behind[0], s.behind = nil, s.behind[1:]
	if w.ended {
		return
	}
	if _, compacted := s.hub.position(); w.next < compacted {
		s.interrupt(w, w.next, mvcc.ErrCompacted)
		return
	}
	var current mvcc.Revision
	if w.sub, current = s.hub.subscribe(w, &s.queue); w.sub == nil || w.next > current {
		return
	}
	var (
		events  []*event
		through mvcc.Revision
		e       effort
	)
	defer s.reservation.Release()
	err := s.reservation.Run(s.ctx, func() (err error) {
		measured := s.hub.measure()
		events, through, err = s.read(w, current)
		e = measured(max(int64(len(events)), int64(through-w.next+1)))
		return err
	})
	if err != nil {
		s.interrupt(w, w.next, err)
	} else if s.sendEvents(w, current, events) && through < current {
		if rest := e.rest(runtime.GOMAXPROCS(0)); rest > 0 {
			s.rested = time.After(rest)
		}
		s.fallBehind(w, through+1)
	}
}

// read returns w's next batch, which it cuts short if the previous values make it large.
func (s *stream) read(w *watcher, upTo mvcc.Revision) (events []*event, through mvcc.Revision, err error) {
	writes, through, err := s.hub.config.History.Events(s.ctx, w.span, w.next, upTo)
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
		// The event keeps an error, for sendEvents to meet after the revisions before it.
		p, err := e.proto(s.ctx, s.hub.config.History, w)
		if failed = err != nil; p.GetPrevKv() != nil {
			size := int64(len(p.PrevKv.Key)+len(p.PrevKv.Value)) + previousOverhead
			if err := s.reservation.Use(size, size); err != nil {
				return nil, 0, err
			}
			previousBytes += size
		}
	}
	return events, through, nil
}

func (s *stream) unsubscribe(w *watcher) {
	if w.sub != nil {
		s.hub.unsubscribe(w.sub)
		w.sub = nil
	}
}

func (s *stream) fallBehind(w *watcher, next mvcc.Revision) {
	s.unsubscribe(w)
	w.next = next
	s.behind = append(s.behind, w)
}

// interrupt deals with a History that could not supply what w needs of revision next.
func (s *stream) interrupt(w *watcher, next mvcc.Revision, err error) {
	s.unsubscribe(w)
	if errors.Is(err, mvcc.ErrCompacted) {
		// Clients start again at the revision named, so it must be past the one
		// that failed, even if only its previous values are gone. The header's
		// revision is zero in etcd too.
		_, compacted := s.hub.position()
		w.ended = true
		s.send(0, &pb.WatchResponse{WatchId: w.id, Canceled: true, CompactRevision: int64(max(compacted, next+1))})
		return
	}
	if errors.Is(err, admission.ErrTooLarge) {
		current, _ := s.hub.position()
		w.ended = true
		s.send(current, &pb.WatchResponse{WatchId: w.id, Canceled: true, CancelReason: reasonTooLarge})
		return
	}
	w.next = next
	s.paused = append(s.paused, w)
	if s.resume == nil {
		s.resume = time.After(retryPause)
	}
}
