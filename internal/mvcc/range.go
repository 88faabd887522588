package mvcc

import (
	"bytes"
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

// Range answers a request. The header holds only the revision.
func (s Snapshot) Range(req *pb.RangeRequest) (*pb.RangeResponse, error) {
	at, err := s.resolve(req.Revision)
	if err != nil {
		return nil, err
	}
	span := SpanOf(req.Key, req.RangeEnd)
	resp := &pb.RangeResponse{Header: s.header()}
	if req.CountOnly {
		resp.Count, err = count(s.Reader, span, at)
		return resp, err
	}

	picked := selection{order: sortOrder(req), limit: req.Limit}
	var rest *Span // what an early stop left uncounted
	sortsByValue := req.SortTarget == pb.RangeRequest_VALUE
	err = s.visit(span, at, Detail(!req.KeysOnly || sortsByValue), func(kv KeyValue) (int64, bool) {
		resp.Count++
		before := picked.bytes
		if passesFilters(req, &kv) && !picked.offer(kv.Proto()) {
			rest = new(span.After(kv.Key))
		}
		return picked.bytes - before, rest == nil
	})
	if err == nil && rest != nil {
		var unseen int64
		unseen, err = count(s.Reader, *rest, at)
		resp.Count += unseen
	}
	if err != nil {
		return nil, err
	}

	picked.trim()
	resp.Kvs, resp.More = picked.kvs, picked.cut
	if req.KeysOnly {
		for _, kv := range resp.Kvs {
			omitValue(kv, sortsByValue)
		}
	}
	return resp, nil
}

func (s Snapshot) header() *pb.ResponseHeader { return &pb.ResponseHeader{Revision: int64(s.Revision)} }

// omitValue leaves what etcd 3.7 returns for keys_only. Its index has no
// leases, so it reports them only when sorting made it read the values.
func omitValue(kv *mvccpb.KeyValue, keepLease bool) {
	kv.Value = nil
	if !keepLease {
		kv.Lease = 0
	}
}

func passesFilters(req *pb.RangeRequest, kv *KeyValue) bool {
	within := func(rev Revision, lowest, highest int64) bool {
		return int64(rev) >= lowest && (highest == 0 || int64(rev) <= highest)
	}
	return within(kv.Modified, req.MinModRevision, req.MaxModRevision) &&
		within(kv.Created, req.MinCreateRevision, req.MaxCreateRevision)
}

// sortOrder returns nil for ascending keys, the order of a scan.
func sortOrder(req *pb.RangeRequest) func(a, b *mvccpb.KeyValue) int {
	target, descending := req.SortTarget, req.SortOrder == pb.RangeRequest_DESCEND
	if target == pb.RangeRequest_KEY && !descending {
		return nil
	}
	byTarget := func(a, b *mvccpb.KeyValue) int {
		if descending {
			a, b = b, a
		}
		switch target {
		case pb.RangeRequest_VERSION:
			return cmp.Compare(a.Version, b.Version)
		case pb.RangeRequest_CREATE:
			return cmp.Compare(a.CreateRevision, b.CreateRevision)
		case pb.RangeRequest_MOD:
			return cmp.Compare(a.ModRevision, b.ModRevision)
		case pb.RangeRequest_VALUE:
			return bytes.Compare(a.Value, b.Value)
		default:
			return bytes.Compare(a.Key, b.Key)
		}
	}
	return func(a, b *mvccpb.KeyValue) int {
		if order := byTarget(a, b); order != 0 {
			return order
		}
		return bytes.Compare(a.Key, b.Key)
	}
}

// selection keeps the first limit versions in some order, in memory that grows
// with the limit and not with the range. Ties stay in ascending key order.
type selection struct {
	order func(a, b *mvccpb.KeyValue) int
	limit int64 // none if not positive
	kvs   []*mvccpb.KeyValue
	bytes int64 // of kvs
	cut   bool
}

// offer reports whether a later key could still be selected.
func (s *selection) offer(kv *mvccpb.KeyValue) bool {
	s.kvs, s.bytes = append(s.kvs, kv), s.bytes+memory(kv.Key, kv.Value)
	held := int64(len(s.kvs))
	switch {
	case s.limit <= 0:
	case s.order == nil:
		return held <= s.limit
	case held/2 > s.limit:
		s.trim()
	}
	return true
}

func (s *selection) trim() {
	if s.order != nil {
		slices.SortFunc(s.kvs, s.order)
	}
	if s.limit > 0 && int64(len(s.kvs)) > s.limit {
		for _, kv := range s.kvs[s.limit:] {
			s.bytes -= memory(kv.Key, kv.Value)
		}
		s.kvs, s.cut = slices.Delete(s.kvs, int(s.limit), len(s.kvs)), true
	}
}
