package watch

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Need implements auth.Call.
func (w *watcher) Need(r auth.Rights) error {
	if len(w.span.End) == 0 {
		return r.Read(w.span.Start, []byte{0})
	}
	return r.Read(w.span.Start, w.span.End)
}

// Revoke stops w at the Hub's present revision, and leaves its stream to tell the client.
func (w *watcher) Revoke(denial error) {
	h, q := w.stream.hub, &w.stream.queue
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

func (w *watcher) release() {
	if w.permission != nil {
		w.permission.Release(w)
	}
}

// endRevoked ends watchers that have lost their permission. The stream's queue has been sent through current.
func (s *stream) endRevoked(revoked []*watcher, current mvcc.Revision) {
	for _, w := range revoked {
		// It may have ended already, or be the one that is being created.
		if w.ended || s.watchers[w.id] != w {
			continue
		}
		s.remove(w) // This waits until the change has revoked all that it will.
		if denial := s.options.Translate(s.hub.denialOf(w)); s.options.EndOnDenial == nil {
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
