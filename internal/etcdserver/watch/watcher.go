package watch

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// watcher is one watch of a stream.
type watcher struct {
	hub   *Hub
	queue *queue

	// These are fixed once the watcher is created, and any goroutine may read them.
	id               int64
	span             mvcc.Span
	start            mvcc.Revision // zero for a watch from the present
	noPut, noDelete  bool
	prevKV, fragment bool
	progressNotify   bool
	// compactedAtStart is the compaction point when the watch was created. As in etcd,
	// events at that revision have no previous value, which Kubernetes takes for "too old".
	compactedAtStart mvcc.Revision

	// The Hub's lock guards the next two.

	// latest is the last subscription that the watcher was given, which may have ended.
	latest *subscription
	// denial is why it lost its permission. It gets no subscription from then on.
	denial error

	// The rest belong to the stream's goroutine.

	// permission is what Options.Permit returned.
	permission auth.Permission
	// sub is nil unless the watcher is synced, as far as its stream knows. The Hub may
	// have ended the subscription already, and the notice of that is then in the queue.
	sub *subscription
	// next is the first revision that an unsynced watcher has not been sent.
	next mvcc.Revision
	// ended says that it gets no more events. A watcher that a failed read has ended,
	// as after a compaction, keeps its ID until the client cancels it, as in etcd.
	ended bool
	// sentEvents says that it has had events in this progress interval, and so needs no notification.
	sentEvents bool
}

func newWatcher(hub *Hub, q *queue, request *pb.WatchCreateRequest) *watcher {
	key := request.Key
	if len(key) == 0 {
		key = []byte{0}
	}
	return &watcher{
		hub:            hub,
		queue:          q,
		id:             request.WatchId,
		span:           mvcc.SpanOf(key, request.RangeEnd),
		start:          mvcc.Revision(request.StartRevision),
		next:           mvcc.Revision(request.StartRevision),
		noPut:          slices.Contains(request.Filters, pb.WatchCreateRequest_NOPUT),
		noDelete:       slices.Contains(request.Filters, pb.WatchCreateRequest_NODELETE),
		prevKV:         request.PrevKv,
		fragment:       request.Fragment,
		progressNotify: request.ProgressNotify,
	}
}

// memory estimates what the watcher takes, together with its subscription, its
// permission and its entry in the index, which copies the key.
func (w *watcher) memory() int64 { return 512 + 2*int64(len(w.span.Start)+len(w.span.End)) }

// wants applies the watcher's filters.
func (w *watcher) wants(kv *mvcc.KeyValue) bool {
	if kv.Deleted() {
		return !w.noDelete
	}
	return !w.noPut
}

// reached reports whether the watcher may be told that it has progressed to rev,
// given that its stream's queue has been sent through rev. A client resumes after
// the last progress that it saw, so rev must not lie before the watch's start.
func (w *watcher) reached(rev mvcc.Revision) bool { return w.sub != nil && rev >= w.start }

// Need implements auth.Call.
func (w *watcher) Need(r auth.Rights) error {
	if len(w.span.End) == 0 {
		return r.Read(w.span.Start, []byte{0})
	}
	return r.Read(w.span.Start, w.span.End)
}

// Revoke implements auth.Call.
func (w *watcher) Revoke(denial error) { w.hub.revoke(w, denial) }

func (w *watcher) releasePermission() {
	if w.permission != nil {
		w.permission.Release(w)
	}
}
