package watch

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// watcher is one watch of a stream. The Hub reads what the request fixed, and
// its lock guards latest and denial. The rest belongs to the stream's goroutine.
type watcher struct {
	stream           *stream
	id               int64
	span             mvcc.Span
	start            mvcc.Revision
	noPut, noDelete  bool
	prevKV, fragment bool
	progressNotify   bool
	// compactedAtStart is the compaction point when the watch was created. Events at it
	// have no previous value, as in etcd: Kubernetes takes that for "too old".
	compactedAtStart mvcc.Revision

	// latest is the last subscription that it was given, which may have ended.
	latest *subscription
	// denial is why it lost its permission. It gets no subscription from then on.
	denial error

	// permission is from Options.Permit.
	permission auth.Permission
	// sub is nil unless it is synced, as far as its stream has been told.
	sub *subscription
	// next is the first revision that it lacks, while it is behind.
	next mvcc.Revision
	// ended is set by a cancellation, or by a compaction. After the latter it
	// keeps its ID until the client cancels it, as in etcd.
	ended bool
	// sentEvents skips the next periodic progress.
	sentEvents bool
}

func newWatcher(s *stream, request *pb.WatchCreateRequest) *watcher {
	key := request.Key
	if len(key) == 0 {
		key = []byte{0}
	}
	return &watcher{
		id:             request.WatchId,
		stream:         s,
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

// memory estimates what it takes with its subscription, its permission and its place in the index, which copies the key.
func (w *watcher) memory() int64 { return 512 + 2*int64(len(w.span.Start)+len(w.span.End)) }

func (w *watcher) wants(kv *mvcc.KeyValue) bool {
	if kv.Deleted() {
		return !w.noDelete
	}
	return !w.noPut
}

// reached reports whether progress at rev is true for the watcher, given that
// its stream's queue has been sent through rev. A client resumes after the last
// progress it saw, so that must not lie before the watch's start.
func (w *watcher) reached(rev mvcc.Revision) bool { return w.sub != nil && rev >= w.start }
