package watch

import (
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/mvcc"
)

// retryPause is how long a watcher waits after the Store has failed it.
const retryPause = 100 * time.Millisecond

// drain sends what is queued. Every watcher that still has a subscription
// afterwards has been sent all of its events through the revision returned.
func (s *stream) drain() mvcc.Revision {
	deliveries, current := s.hub.take(&s.queue)
	for i, d := range deliveries {
		deliveries[i] = delivery{}
		switch w := d.sub.watcher; {
		case w.sub != d.sub:
		case d.events == nil:
			s.fallBehind(w, d.revision)
		default:
			s.sendEvents(w, d.revision, d.events)
		}
	}
	return current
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
	if w.sub, current = s.hub.subscribe(w, &s.queue); w.next > current {
		return
	}
	writes, through, err := s.hub.config.Store.Events(s.ctx, w.span, w.next, current)
	if err != nil {
		s.interrupt(w, w.next, err)
		return
	}
	var events []*event
	for i := range writes {
		if w.wants(&writes[i]) {
			events = append(events, newEvent(writes[i]))
		}
	}
	if s.sendEvents(w, current, events) && through < current {
		s.fallBehind(w, through+1)
	}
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

// interrupt deals with a Store that could not supply what w needs of revision next.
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
	w.next = next
	s.paused = append(s.paused, w)
	if s.resume == nil {
		s.resume = time.After(retryPause)
	}
}
