package differential

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	maxRequestBytes = 1536 << 10
	// maxMessageBytes is what gRPC receives at most, and where watch responses are fragmented.
	maxMessageBytes = maxRequestBytes + 512<<10
)

func (r *run) putRequest() *pb.PutRequest {
	request := &pb.PutRequest{Key: r.keyOrNone(), Value: r.value(), PrevKv: r.percent(40)}
	if r.percent(15) {
		request.Lease = r.leaseID()
	}
	if request.IgnoreValue = r.percent(6); request.IgnoreValue && r.percent(85) {
		request.Value = nil
	}
	request.IgnoreLease = r.percent(6)
	return request
}

func (r *run) stepPut() { r.sendPut(r.putRequest()) }

func (r *run) sendPut(request *pb.PutRequest) {
	answer := exchange(r, "Put", request, r.anyMember(), func(ctx context.Context, s server) (*pb.PutResponse, error) {
		return s.Put(ctx, request)
	})
	if answer == nil {
		return
	}
	r.outcomes.noteIf(answer.PrevKv != nil, "Put: prev_kv")
	r.outcomes.noteIf(request.IgnoreValue, "Put: value kept")
	r.outcomes.noteIf(request.IgnoreLease, "Put: lease kept")
	r.outcomes.noteIf(len(request.Key) > longKeyBytes, "Put: long key")
	r.outcomes.noteIf(len(request.Value) > 1<<20, "Put: large value")
}

func (r *run) deleteRequest() *pb.DeleteRangeRequest {
	key, end := r.narrowSpan()
	return &pb.DeleteRangeRequest{Key: key, RangeEnd: end, PrevKv: r.percent(50)}
}

func (r *run) stepDelete() {
	request := r.deleteRequest()
	if r.percent(3) {
		request.Key = nil
	}
	r.sendDelete(request)
}

func (r *run) stepDeleteMany() {
	key := r.folder()
	end := prefixEnd(key)
	if r.percent(10) {
		end = []byte{0}
	}
	r.sendDelete(&pb.DeleteRangeRequest{Key: key, RangeEnd: end, PrevKv: r.percent(50)})
}

func (r *run) sendDelete(request *pb.DeleteRangeRequest) {
	answer := exchange(r, "DeleteRange", request, r.anyMember(), func(ctx context.Context, s server) (*pb.DeleteRangeResponse, error) {
		return s.DeleteRange(ctx, request)
	})
	if answer == nil {
		return
	}
	r.outcomes.noteIf(answer.Deleted == 0, "DeleteRange: nothing")
	r.outcomes.noteIf(answer.Deleted > 10, "DeleteRange: many")
	r.outcomes.noteIf(len(answer.PrevKvs) > 0, "DeleteRange: prev_kvs")
}

func (r *run) rangeRequest() *pb.RangeRequest {
	key, end := r.span()
	request := &pb.RangeRequest{
		Key: key, RangeEnd: end, KeysOnly: r.percent(20), CountOnly: r.percent(8), Serializable: r.percent(20),
	}
	if r.percent(50) {
		request.Limit = oneOf[int64](r, 1, 1, 2, 3, 5, 10, 11, 40, 500, -1, math.MaxInt64)
	}
	if r.percent(25) {
		request.Revision = r.anyRevision()
	}
	if r.percent(35) {
		request.SortOrder = pb.RangeRequest_SortOrder(r.random.IntN(len(pb.RangeRequest_SortOrder_name)))
		request.SortTarget = pb.RangeRequest_SortTarget(r.random.IntN(len(pb.RangeRequest_SortTarget_name)))
	}
	if r.percent(0.5) {
		request.SortOrder = oneOf[pb.RangeRequest_SortOrder](r, -1, 3)
	}
	if r.percent(0.5) {
		request.SortTarget = oneOf[pb.RangeRequest_SortTarget](r, -1, 5)
	}
	for _, filter := range revisionFilters(request) {
		if r.percent(5) {
			*filter = r.anyRevision()
		}
	}
	return request
}

func revisionFilters(request *pb.RangeRequest) []*int64 {
	return []*int64{&request.MinModRevision, &request.MaxModRevision, &request.MinCreateRevision, &request.MaxCreateRevision}
}

func (r *run) stepRange() {
	request := r.rangeRequest()
	r.sendRange(r.memberFor(request.Serializable), request)
}

func (r *run) sendRange(member server, request *pb.RangeRequest) {
	answer := exchange(r, "Range", request, member, func(ctx context.Context, s server) (*pb.RangeResponse, error) {
		return r.rangeOn(ctx, s, request)
	})
	if answer == nil {
		return
	}
	r.outcomes.noteIf(answer.Count == 0, "Range: nothing")
	r.outcomes.noteIf(request.CountOnly && answer.Count > 0, "Range: count only")
	if len(answer.Kvs) == 0 {
		return
	}
	r.outcomes.noteIf(answer.More, "Range: more")
	r.outcomes.noteIf(!answer.More && int64(len(answer.Kvs)) < answer.Count, "Range: filtered")
	r.outcomes.noteIf(request.KeysOnly, "Range: keys only")
	r.outcomes.noteIf(request.Serializable, "Range: serializable")
	r.outcomes.noteIf(request.Revision > 0 && request.Revision < r.revision, "Range: in the past")
	r.outcomes.noteIf(request.Revision > 0 && request.Revision == r.compacted, "Range: at the compaction point")
	r.outcomes.noteIf(len(answer.Kvs) > 1 && request.SortOrder == pb.RangeRequest_DESCEND, "Range: descending")
	r.outcomes.noteIf(slices.ContainsFunc(answer.Kvs, func(kv *mvccpb.KeyValue) bool { return len(kv.Key) > longKeyBytes }), "Range: long key")
}

func (r *run) stepRangeStream() { r.sendRangeStream(r.rangeRequest()) }

func (r *run) sendRangeStream(request *pb.RangeRequest) {
	member := r.memberFor(request.Serializable)
	answer := exchange(r, "RangeStream", request, member, func(ctx context.Context, s server) (*pb.RangeResponse, error) {
		return r.rangeStreamOn(ctx, s, request)
	})
	r.outcomes.noteIf(answer.GetMore(), "RangeStream: more")
}

// mergeStream joins a stream's chunks. Where they are cut is the server's choice, but only the
// last may carry more than keys.
func (r *run) mergeStream(ctx context.Context, s server, request *pb.RangeRequest) (*pb.RangeResponse, error) {
	stream, err := s.RangeStream(ctx, request)
	if err != nil {
		return nil, err
	}
	merged := &pb.RangeResponse{}
	for chunks := 0; ; chunks++ {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			r.outcomes.noteIf(chunks > 1, "RangeStream: several chunks")
			return merged, nil
		}
		if err != nil {
			return nil, err
		}
		if merged.Header != nil || merged.Count != 0 || merged.More {
			r.fail(request, "%s sent header, count or more before the last chunk: {%s}", s.name, brief(merged))
		}
		chunk := message.GetRangeResponse()
		merged.Header, merged.Count, merged.More = chunk.GetHeader(), chunk.GetCount(), chunk.GetMore()
		merged.Kvs = append(merged.Kvs, chunk.GetKvs()...)
	}
}

func (r *run) stepCompact() {
	revision := r.pastRevision()
	if r.percent(45) {
		revision = oneOf(r, r.compacted, r.compacted-1, r.revision, r.revision+100, math.MaxInt64, 0, -1)
	}
	r.sendCompact(revision)
}

func (r *run) sendCompact(revision int64) {
	// Whether a compaction cancels a watch that is still catching up is a race on either server.
	r.settleWatches()
	request := &pb.CompactionRequest{Revision: revision, Physical: r.percent(50)}
	answer := exchange(r, "Compact", request, r.anyMember(), func(ctx context.Context, s server) (*pb.CompactionResponse, error) {
		return s.Compact(ctx, request)
	})
	if answer == nil {
		return
	}
	r.compacted = revision
	r.outcomes.noteIf(request.Physical, "Compact: physical")
	r.outcomes.noteIf(!request.Physical, "Compact: logical")
}

// stepLargeValues removes its values again, or every wide read would carry them. Their deletion
// is one revision that is too large for one watch response.
func (r *run) stepLargeValues() {
	key := []byte("large/")
	end := prefixEnd(key)
	r.sendCreateWatch(oneOf(r, r.streams...), &pb.WatchCreateRequest{Key: key, RangeEnd: end, PrevKv: true, Fragment: true})
	for i, size := range []int{1<<20 + 1 + r.random.IntN(1000), maxRequestBytes - 100} {
		r.sendPut(&pb.PutRequest{Key: append(bytes.Clone(key), byte(i)), Value: r.randomBytes(size)})
	}
	r.sendRangeStream(&pb.RangeRequest{Key: key, RangeEnd: end})
	r.sendDelete(&pb.DeleteRangeRequest{Key: key, RangeEnd: end, PrevKv: r.percent(50)})
}

// stepOversized keeps clear of the exact limit, where etcd counts a request ID of varying length.
func (r *run) stepOversized() {
	tooLarge := bytes.Repeat([]byte("o"), maxRequestBytes+1+r.random.IntN(1000))
	r.sendPut(&pb.PutRequest{Key: r.key(), Value: tooLarge})
	switch r.random.IntN(4) {
	case 0:
		r.sendDelete(&pb.DeleteRangeRequest{Key: tooLarge})
	case 1:
		r.sendTxn(&pb.TxnRequest{Failure: []*pb.RequestOp{harness.PutOp(&pb.PutRequest{Key: r.key(), Value: tooLarge})}})
	case 2:
		// The limit is on what enters the log, so these are served.
		r.sendRange(r.anyMember(), &pb.RangeRequest{Key: tooLarge})
		r.sendTxn(&pb.TxnRequest{Success: []*pb.RequestOp{harness.RangeOp(&pb.RangeRequest{Key: tooLarge})}})
	default:
		r.sendPut(&pb.PutRequest{Key: r.key(), Value: make([]byte, maxMessageBytes)})
	}
}
