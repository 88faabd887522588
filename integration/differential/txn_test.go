package differential

import (
	"context"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	maxTxnOps   = 128
	maxTxnDepth = 3
)

func (r *run) stepTxn() {
	request := r.txnRequest(maxTxnDepth)
	if r.percent(12) {
		request.Success, request.Failure = r.reads(), r.reads()
	}
	r.sendTxn(request)
}

func (r *run) txnRequest(depth int) *pb.TxnRequest {
	request := &pb.TxnRequest{Success: r.ops(depth), Failure: r.ops(depth)}
	for range r.random.IntN(3) {
		request.Compare = append(request.Compare, r.compare())
	}
	return request
}

func (r *run) reads() []*pb.RequestOp {
	var ops []*pb.RequestOp
	serializable := r.percent(50)
	for range r.random.IntN(3) {
		request := r.rangeRequest()
		request.Serializable = serializable
		ops = append(ops, harness.RangeOp(request))
	}
	return ops
}

func (r *run) ops(depth int) []*pb.RequestOp {
	var ops []*pb.RequestOp
	for range r.random.IntN(4) {
		var written []byte
		switch n := r.random.IntN(300); {
		case n == 0:
			ops = append(ops, &pb.RequestOp{})
		case n < 130:
			request := r.putRequest()
			ops, written = append(ops, harness.PutOp(request)), request.Key
		case n < 175:
			request := r.deleteRequest()
			ops, written = append(ops, harness.DeleteOp(request)), request.Key
			if r.percent(15) {
				ops = append(ops, harness.DeleteOp(request))
			}
		case n < 215 && depth > 1:
			ops = append(ops, harness.TxnOp(r.txnRequest(depth-1)))
		default:
			ops = append(ops, harness.RangeOp(r.rangeRequest()))
		}
		if len(written) > 0 && r.percent(25) {
			ops = append(ops, r.readBack(written))
		}
	}
	return ops
}

// readBack looks at a key that the same Txn has just written: a Range sees the write, a nested
// compare does not.
func (r *run) readBack(key []byte) *pb.RequestOp {
	if r.percent(25) {
		return harness.TxnOp(&pb.TxnRequest{Compare: []*pb.Compare{r.compareOf(key)}})
	}
	request := r.rangeRequest()
	request.Key = key[:max(1, len(key)-1)]
	request.RangeEnd = prefixEnd(request.Key)
	return harness.RangeOp(request)
}

func (r *run) compare() *pb.Compare {
	key, end := r.keyOrNone(), []byte(nil)
	if r.percent(25) {
		key, end = r.span()
	}
	if len(key) == 0 {
		return &pb.Compare{}
	}
	compare := r.compareOf(key)
	compare.RangeEnd = end
	return compare
}

// compareOf aims at or beside what is stored near key, so that both branches are taken.
func (r *run) compareOf(key []byte) *pb.Compare {
	stored := r.atOrAfter(key)
	near := func(n int64) int64 { return oneOf(r, n, n, n, n-1, n+1, 0) }
	compare := oneOf(r,
		&pb.Compare{Target: pb.Compare_VERSION, TargetUnion: &pb.Compare_Version{Version: near(stored.Version)}},
		&pb.Compare{Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: near(stored.CreateRevision)}},
		&pb.Compare{Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: near(stored.ModRevision)}},
		&pb.Compare{Target: pb.Compare_LEASE, TargetUnion: &pb.Compare_Lease{Lease: near(stored.Lease)}},
		&pb.Compare{Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: oneOf(r, stored.Value, r.value())}},
	)
	compare.Key = key
	compare.Result = pb.Compare_CompareResult(r.random.IntN(len(pb.Compare_CompareResult_name)))
	switch r.random.IntN(60) {
	case 0:
		compare.Result = oneOf[pb.Compare_CompareResult](r, -1, 4)
	case 1:
		compare.Target = oneOf[pb.Compare_CompareTarget](r, -1, 5)
	case 2:
		compare.Target = pb.Compare_CompareTarget(r.random.IntN(len(pb.Compare_CompareTarget_name)))
	case 3:
		compare.TargetUnion = nil
	}
	return compare
}

// stepOverlappingTxn writes one key twice, at any two places in a Txn. Only the two arms of one
// Txn may do that.
func (r *run) stepOverlappingTxn() {
	key := r.key()
	put := harness.PutOp(&pb.PutRequest{Key: key, Value: r.value()})
	end := oneOf(r, nil, prefixEnd(key), []byte{0})
	pair := []*pb.RequestOp{put, harness.DeleteOp(&pb.DeleteRangeRequest{Key: key, RangeEnd: end})}
	if r.percent(25) {
		pair[1] = put
	}
	for i := range pair {
		for r.percent(40) {
			pair[i] = harness.TxnOp(r.inEitherArm(pair[i]))
		}
	}
	if r.percent(50) {
		slices.Reverse(pair)
	}
	if len(end) != 1 && r.percent(30) {
		pair = []*pb.RequestOp{harness.TxnOp(&pb.TxnRequest{Compare: []*pb.Compare{r.compareOf(key)}, Success: pair[:1], Failure: pair[1:]})}
		r.outcomes.note("Txn: one key in both arms")
	}
	r.sendTxn(r.inEitherArm(pair...))
}

func (r *run) inEitherArm(ops ...*pb.RequestOp) *pb.TxnRequest {
	return oneOf(r, &pb.TxnRequest{Success: ops}, &pb.TxnRequest{Failure: ops})
}

// stepWideTxn lands on or just over the limit of operations, which nested Txns share.
func (r *run) stepWideTxn() {
	total := maxTxnOps + r.random.IntN(2)
	folder := r.folder()
	var puts []*pb.RequestOp
	for _, n := range r.random.Perm(keysPerFolder)[:total] {
		puts = append(puts, harness.PutOp(&pb.PutRequest{Key: fmt.Appendf(nil, "%s%03d", folder, n), Value: r.value()}))
	}
	request := r.inEitherArm(puts...)
	switch r.random.IntN(3) {
	case 0:
		outer := 1 + r.random.IntN(total-1)
		request = r.inEitherArm(append(puts[1:outer:outer], harness.TxnOp(r.inEitherArm(puts[outer:]...)))...)
	case 1:
		request = &pb.TxnRequest{Compare: slices.Repeat([]*pb.Compare{r.compareOf(r.key())}, total), Success: puts[:1]}
	}
	r.outcomes.noteIf(r.sendTxn(request) != nil, "Txn: at the limit of operations")
}

func (r *run) sendTxn(request *pb.TxnRequest) *pb.TxnResponse {
	before := r.revision
	local := !slices.ContainsFunc(slices.Concat(request.Success, request.Failure), func(op *pb.RequestOp) bool {
		return !op.GetRequestRange().GetSerializable()
	})
	answer := exchange(r, "Txn", request, r.memberFor(local), func(ctx context.Context, s server) (*pb.TxnResponse, error) {
		return r.txnOn(ctx, s, request)
	})
	if answer == nil {
		return nil
	}
	ranged := slices.ContainsFunc(request.Compare, func(c *pb.Compare) bool { return len(c.RangeEnd) > 0 })
	r.outcomes.note(fmt.Sprintf("Txn: succeeded %v, wrote %v", answer.Succeeded, r.revision > before))
	r.outcomes.noteIf(ranged, fmt.Sprintf("Txn: range compare %v", answer.Succeeded))
	for _, op := range answer.Responses {
		if nested := op.GetResponseTxn(); nested != nil {
			r.outcomes.note(fmt.Sprintf("Txn: nested succeeded %v", nested.Succeeded))
		}
		for _, kv := range op.GetResponseRange().GetKvs() {
			r.outcomes.noteIf(kv.ModRevision > before, "Txn: read its own write")
		}
	}
	return answer
}
