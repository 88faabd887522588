package differential

import (
	"maps"
	"math"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	watchStreams = 3
	// anchorID is the watch that every stream keeps, since one without watches reports no progress.
	anchorID   = 1000
	maxWatchID = 40
)

// streamPair is a watch stream to each side. Both are sent the same requests.
type streamPair struct {
	etcd, subject *stream
}

func (p *streamPair) sides() []*stream { return []*stream{p.etcd, p.subject} }

func (p *streamPair) ids() []int64 { return slices.Sorted(maps.Keys(p.etcd.watches)) }

func (r *run) openPair(member server) *streamPair {
	return &streamPair{r.openStream(r.etcd), r.openStream(member)}
}

// openStreams has the first stream's anchor see every change, and what it replaced.
func (r *run) openStreams() {
	for i := range watchStreams {
		pair := r.openPair(r.members[i%len(r.members)])
		r.streams = append(r.streams, pair)
		anchor := &pb.WatchCreateRequest{WatchId: anchorID, Key: markerKey}
		if i == 0 {
			anchor.Key, anchor.RangeEnd, anchor.PrevKv = []byte{0}, []byte{0}, true
		}
		r.sendCreateWatch(pair, anchor)
	}
}

func (r *run) sendOnBoth(pair *streamPair, request *pb.WatchRequest) {
	r.requests++
	r.catchUp(pair.subject.server)
	for _, s := range pair.sides() {
		s.send(request)
	}
}

func (r *run) compareNotice(pair *streamPair, about proto.Message) *pb.WatchResponse {
	want := pair.etcd.nextNotice(about)
	r.requireEqual(pair.subject.server, about, want, pair.subject.nextNotice(about))
	return want
}

func (r *run) stepCreateWatch() {
	key, end := r.span()
	request := &pb.WatchCreateRequest{Key: key, RangeEnd: end, PrevKv: r.percent(50), Fragment: r.percent(30)}
	if r.percent(30) {
		request.WatchId = 1 + r.random.Int64N(maxWatchID)
	}
	for r.percent(25) {
		request.Filters = append(request.Filters, oneOf(r, pb.WatchCreateRequest_NOPUT, pb.WatchCreateRequest_NODELETE, 7))
	}
	switch n := r.random.IntN(100); {
	case n < 35:
		request.StartRevision = r.pastRevision()
	case n < 45:
		request.StartRevision = r.revision + r.random.Int64N(5)
	case n < 53:
		request.StartRevision = oneOf(r, r.compacted-1, r.compacted, 1)
	case n < 56:
		request.StartRevision = oneOf[int64](r, -1, math.MinInt64)
	}
	pair := oneOf(r, r.streams...)
	if r.percent(4) {
		request.WatchId = oneOf(r, pair.ids()...)
	}
	r.sendCreateWatch(pair, request)
}

func (r *run) sendCreateWatch(pair *streamPair, request *pb.WatchCreateRequest) {
	r.sendOnBoth(pair, harness.CreateWatch(request))
	created := r.compareNotice(pair, request)
	if created.Canceled {
		r.outcomes.note("Watch: " + created.CancelReason)
		return
	}
	r.outcomes.noteIf(request.WatchId != 0 && request.WatchId != anchorID, "Watch: chosen ID")
	if request.StartRevision > 0 && request.StartRevision < r.compacted {
		r.compareNotice(pair, request)
		r.outcomes.note("Watch: cancelled by compaction")
		// As clientv3 does. Until then etcd keeps the ID taken and reports no progress on the stream.
		r.sendCancel(pair, created.WatchId)
	}
}

// sendCancel follows the cancel with a create that must fail. Answers come in order, so that
// create's answer shows whether the cancel got one.
func (r *run) sendCancel(pair *streamPair, id int64) {
	request := &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}}
	r.sendOnBoth(pair, request)
	for _, s := range pair.sides() {
		s.send(harness.CreateWatch(&pb.WatchCreateRequest{Key: markerKey, RangeEnd: markerKey}))
	}
	if r.compareNotice(pair, request).Created {
		r.outcomes.note("Watch: cancel of an unknown ID")
		return
	}
	r.compareNotice(pair, request)
	r.outcomes.note("Watch: cancelled")
}

func (r *run) stepCancelWatches() {
	// A cancel may overtake events that are still on their way.
	r.settleWatches()
	for _, pair := range r.streams {
		for _, id := range pair.ids() {
			if id != anchorID && r.percent(50) {
				r.sendCancel(pair, id)
			}
		}
	}
	pair := oneOf(r, r.streams...)
	r.sendOnBoth(pair, &pb.WatchRequest{})
	r.sendCancel(pair, r.random.Int64N(maxWatchID)-1)
}

// stepWatchFromCompaction compacts at a revision that replaced or deleted a key, and watches from it.
func (r *run) stepWatchFromCompaction() {
	key := r.key()
	r.sendPut(&pb.PutRequest{Key: key, Value: r.value()})
	if r.percent(50) {
		r.sendPut(&pb.PutRequest{Key: key, Value: r.value()})
	} else {
		r.sendDelete(&pb.DeleteRangeRequest{Key: key})
	}
	r.sendCompact(r.revision)
	r.sendCreateWatch(oneOf(r, r.streams...), &pb.WatchCreateRequest{Key: key, StartRevision: r.compacted, PrevKv: true})
}

// stepUnansweredProgress asks for progress on a stream that has no watch, or one in the future.
// An answer would come before the event of a later write.
func (r *run) stepUnansweredProgress() {
	pair := r.openPair(r.anyMember())
	if r.percent(50) {
		r.sendCreateWatch(pair, &pb.WatchCreateRequest{Key: markerKey, StartRevision: r.revision + 1000})
	}
	r.sendOnBoth(pair, progressRequest)
	r.sendCreateWatch(pair, &pb.WatchCreateRequest{Key: markerKey, WatchId: anchorID})
	for _, s := range pair.sides() {
		harness.Check(r.t, "half-closing a watch stream, which leaves its watches running", s.client.CloseSend())
	}
	r.sendPut(&pb.PutRequest{Key: markerKey})
	for _, s := range pair.sides() {
		s.await("an event after a half-close", progressRequest, nil, func() bool { return len(s.watches[anchorID].events) > 0 })
		if s.progress != 0 {
			r.fail(progressRequest, "%s answered, though no watch on the stream had started", s.server.name)
		}
		s.close()
	}
	r.outcomes.note("Watch: progress withheld")
}

// settleWatches compares every watch's events up to a new revision. It relies on, and so checks,
// the rule that progress never overtakes events.
func (r *run) settleWatches() {
	target := r.revision + 1
	for _, pair := range r.streams {
		for _, w := range pair.etcd.watches {
			target = max(target, w.request.StartRevision)
		}
	}
	for r.revision < target {
		r.sendPut(&pb.PutRequest{Key: markerKey})
	}
	for _, pair := range r.streams {
		for _, s := range pair.sides() {
			s.await("progress", progressRequest, progressRequest, func() bool { return s.progress >= target })
			if s.progress > target {
				r.fail(progressRequest, "%s reported progress to revision %d", s.server.name, s.progress)
			}
			if len(s.notices) > 0 {
				r.fail(s.notices[0], "%s sent this unasked", s.server.name)
			}
		}
		r.outcomes.note("Watch: progress")
		for _, id := range pair.ids() {
			r.compareEvents(pair, id)
		}
	}
}

func (r *run) compareEvents(pair *streamPair, id int64) {
	request := pair.etcd.watches[id].request
	want, got := pair.etcd.drainEvents(id), pair.subject.drainEvents(id)
	for i := range max(len(want), len(got)) {
		r.requireEqual(pair.subject.server, request, eventAt(want, i), eventAt(got, i))
	}
	if id == anchorID {
		return
	}
	for _, event := range want {
		r.outcomes.note("Watch: " + event.Type.String() + " event")
		r.outcomes.noteIf(event.PrevKv != nil, "Watch: prev_kv")
		r.outcomes.noteIf(request.PrevKv && event.PrevKv == nil && event.Kv.Version != 1, "Watch: no prev_kv at the compaction point")
	}
	if len(want) > 0 {
		r.outcomes.note("Watch: events of " + spanKind(request))
		r.outcomes.noteIf(len(request.Filters) > 0, "Watch: events through a filter")
		r.outcomes.noteIf(request.StartRevision == 0, "Watch: events from now")
		r.outcomes.noteIf(want[0].Kv.ModRevision <= pair.etcd.watches[id].created, "Watch: events from history")
	}
}

func eventAt(events []*mvccpb.Event, i int) *mvccpb.Event {
	if i >= len(events) {
		return nil
	}
	return events[i]
}

func spanKind(request *pb.WatchCreateRequest) string {
	switch string(request.RangeEnd) {
	case "":
		return "a key"
	case "\x00":
		return "all keys from one"
	case string(prefixEnd(request.Key)):
		return "a prefix"
	default:
		return "a range"
	}
}
