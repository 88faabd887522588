package watch

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/mvcc"
)

// revoke stops w at the Hub's present revision, and leaves its stream to tell the client.
func (h *Hub) revoke(w *watcher, q *queue, denial error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	w.denial = denial
	h.synced.remove(w.latest)
	q.revoked = append(q.revoked, w)
	q.wake()
}

// denialOf returns why w has lost its permission, if it has.
func (h *Hub) denialOf(w *watcher) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return w.denial
}

// permit returns why w may not be created, or else has it revoked when it loses its permission.
func (s *stream) permit(w *watcher, rangeEnd []byte) error {
	if s.options.Permit == nil {
		return nil
	}
	release, err := s.options.Permit(s.ctx, w.span.Start, rangeEnd, func(denial error) { s.hub.revoke(w, &s.queue, denial) })
	if err == nil {
		w.release = release
	}
	return err
}

// endRevoked ends watchers that have lost their permission. The stream's queue has been sent through current.
func (s *stream) endRevoked(revoked []*watcher, current mvcc.Revision) {
	for _, w := range revoked {
		// It may have ended already, or be the one that is being created.
		if w.ended || s.watchers[w.id] != w {
			continue
		}
		s.remove(w)
		if denial := s.hub.denialOf(w); s.options.EndOnDenial == nil {
			s.send(current, &pb.WatchResponse{WatchId: w.id, Canceled: true, CancelReason: denial.Error()})
		} else {
			s.endStream(denial, current)
			return
		}
	}
}

// endStream tells the watchers that keep their permission how far they have
// come, so that their client resumes each of them exactly there.
func (s *stream) endStream(denial error, current mvcc.Revision) {
	othersRemain := false
	for _, w := range s.watchers {
		if w.ended || s.hub.denialOf(w) != nil {
			continue
		}
		if othersRemain = true; w.reached(current) {
			s.send(current, &pb.WatchResponse{WatchId: w.id})
		}
	}
	s.fail(s.options.EndOnDenial(denial, othersRemain))
}
