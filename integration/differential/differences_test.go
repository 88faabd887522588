package differential

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// HMETCD differs from etcd on purpose in three ways that a single client can see. For each, this
// file derives from etcd the one answer that our rule allows. HMETCD's own answers are never touched.

// Sorting covers the whole range, and ties are in ascending key order in both directions. etcd
// orders ties arbitrarily, and without an explicit order it sorts only the first limit+1 keys.

func sortsByOtherThanKey(request *pb.RangeRequest) bool {
	return request.SortTarget != pb.RangeRequest_KEY
}

// widen makes etcd sort the whole range and show what it sorted by.
func widen(request *pb.RangeRequest) {
	if sortsByOtherThanKey(request) {
		request.Limit = 0
		request.KeysOnly = request.KeysOnly && request.SortTarget != pb.RangeRequest_VALUE
	}
}

// narrow turns the answer to a widened request into the answer to the original. It keeps etcd's
// order except within ties, and reports whether there were any.
func narrow(request *pb.RangeRequest, answer *pb.RangeResponse) (tied bool) {
	if !sortsByOtherThanKey(request) {
		return false
	}
	for rest := answer.Kvs; len(rest) > 0; {
		n := 1
		for n < len(rest) && ties(request.SortTarget, rest[0], rest[n]) {
			n, tied = n+1, true
		}
		slices.SortFunc(rest[:n], func(a, b *mvccpb.KeyValue) int { return bytes.Compare(a.Key, b.Key) })
		rest = rest[n:]
	}
	if request.Limit > 0 && int64(len(answer.Kvs)) > request.Limit {
		answer.Kvs, answer.More = answer.Kvs[:request.Limit], true
	}
	if request.KeysOnly {
		for _, kv := range answer.Kvs {
			kv.Value = nil
		}
	}
	return tied
}

func ties(target pb.RangeRequest_SortTarget, a, b *mvccpb.KeyValue) bool {
	switch target {
	case pb.RangeRequest_VERSION:
		return a.Version == b.Version
	case pb.RangeRequest_CREATE:
		return a.CreateRevision == b.CreateRevision
	case pb.RangeRequest_MOD:
		return a.ModRevision == b.ModRevision
	default:
		return bytes.Equal(a.Value, b.Value)
	}
}

func (r *run) rangeOn(ctx context.Context, s server, request *pb.RangeRequest) (*pb.RangeResponse, error) {
	literal, err := s.Range(ctx, request)
	if err != nil || !s.isEtcd || !sortsByOtherThanKey(request) {
		return literal, err
	}
	widened := proto.CloneOf(request)
	widen(widened)
	derived := r.lookUp(s, widened)
	tied := narrow(request, derived)
	partly := request.SortOrder == pb.RangeRequest_NONE && literal.More
	if !tied && !partly {
		// Neither difference applies, so etcd's own answer checks the derivation.
		r.requireEqual(s, request, &pb.RangeResponse{Kvs: literal.Kvs, More: literal.More}, &pb.RangeResponse{Kvs: derived.Kvs, More: derived.More})
		r.outcomes.noteIf(len(literal.Kvs) > 1, "Range: sorted as etcd sorts")
		return literal, nil
	}
	r.outcomes.noteIf(tied, "difference: ties in key order")
	r.outcomes.noteIf(partly, "difference: the whole range sorted")
	return derived, nil
}

// rangeStreamOn allows for a sort target without an order, for which etcd sorts each chunk alone.
func (r *run) rangeStreamOn(ctx context.Context, s server, request *pb.RangeRequest) (*pb.RangeResponse, error) {
	merged, err := r.mergeStream(ctx, s, request)
	if err == nil && s.isEtcd && sortsByOtherThanKey(request) {
		return r.rangeOn(ctx, s, request)
	}
	return merged, err
}

func widenAll(request *pb.TxnRequest) {
	for _, op := range slices.Concat(request.Success, request.Failure) {
		if read := op.GetRequestRange(); read != nil {
			widen(read)
		} else if nested := op.GetRequestTxn(); nested != nil {
			widenAll(nested)
		}
	}
}

func narrowAll(request *pb.TxnRequest, answer *pb.TxnResponse) {
	taken := request.Failure
	if answer.Succeeded {
		taken = request.Success
	}
	for i, op := range taken {
		if read := op.GetRequestRange(); read != nil {
			narrow(read, answer.Responses[i].GetResponseRange())
		} else if nested := op.GetRequestTxn(); nested != nil {
			narrowAll(nested, answer.Responses[i].GetResponseTxn())
		}
	}
}

// Every overlap of a put with a put or a delete that one path through a Txn could run is
// "duplicate key". etcd misses from-key deletes, and deletes in a later nested Txn.

func (r *run) txnOn(ctx context.Context, s server, request *pb.TxnRequest) (*pb.TxnResponse, error) {
	if !s.isEtcd {
		return s.Txn(ctx, request)
	}
	if overlaps(request) {
		// In an arm that is never taken the Txn is checked but not run, so etcd still says which
		// of its faults comes first.
		_, err := s.Txn(ctx, &pb.TxnRequest{Failure: []*pb.RequestOp{harness.TxnOp(request)}})
		r.outcomes.noteIf(err == nil, "difference: an overlap that etcd misses")
		return nil, cmp.Or(err, rpctypes.ErrGRPCDuplicateKey)
	}
	widened := proto.CloneOf(request)
	widenAll(widened)
	answer, err := s.Txn(ctx, widened)
	if err == nil {
		narrowAll(request, answer)
	}
	return answer, err
}

func overlaps(request *pb.TxnRequest) bool {
	for _, arm := range [][]*pb.RequestOp{request.GetSuccess(), request.GetFailure()} {
		var earlier []*pb.RequestOp
		for _, op := range arm {
			if nested := op.GetRequestTxn(); nested != nil && overlaps(nested) {
				return true
			}
			later := flatten(op)
			for _, a := range later {
				if slices.ContainsFunc(earlier, func(b *pb.RequestOp) bool { return undoesPut(a, b) || undoesPut(b, a) }) {
					return true
				}
			}
			earlier = append(earlier, later...)
		}
	}
	return false
}

// flatten returns op, or all the operations in both arms if it is a Txn.
func flatten(op *pb.RequestOp) []*pb.RequestOp {
	nested := op.GetRequestTxn()
	if nested == nil {
		return []*pb.RequestOp{op}
	}
	var ops []*pb.RequestOp
	for _, inner := range slices.Concat(nested.Success, nested.Failure) {
		ops = append(ops, flatten(inner)...)
	}
	return ops
}

// undoesPut reports whether put is a put, and op writes or deletes its key.
func undoesPut(op, put *pb.RequestOp) bool {
	if put.GetRequestPut() == nil {
		return false
	}
	key := put.GetRequestPut().Key
	switch del := op.GetRequestDeleteRange(); {
	case del == nil:
		return op.GetRequestPut() != nil && bytes.Equal(key, op.GetRequestPut().Key)
	case len(del.RangeEnd) == 0:
		return bytes.Equal(key, del.Key)
	default:
		unbounded := bytes.Equal(del.RangeEnd, []byte{0})
		return bytes.Compare(key, del.Key) >= 0 && (unbounded || bytes.Compare(key, del.RangeEnd) < 0)
	}
}
