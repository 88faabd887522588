package mvcc

import (
	"bytes"
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

// Range answers etcd's Range request. Of the header it fills in only the revision.
//
// As in etcd, Count is that of the whole range, whatever the limit and the filters. In key
// order the scan stops at the limit and the rest is only counted. In any other order every key
// has to be read.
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
	// If the limit stops the scan early, rest is the part of the span that is still to be counted.
	var rest *Span
	sortsByValue := req.SortTarget == pb.RangeRequest_VALUE
	err = s.visit(span, at, Detail(!req.KeysOnly || sortsByValue), func(kv KeyValue) (int64, bool, error) {
		resp.Count++
		if !passesFilters(req, &kv) {
			return 0, true, nil
		}
		before := picked.bytes
		out := picked.newKeyValue()
		err := kv.fillProto(out)
		if !picked.offer(out) {
			rest = new(span.After(kv.Key))
		}
		return picked.bytes - before, rest == nil, err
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
	resp.Kvs, resp.More = picked.kvs, picked.more
	if req.KeysOnly {
		for _, kv := range resp.Kvs {
			omitValue(kv, sortsByValue)
		}
	}
	return resp, nil
}

// omitValue leaves what etcd 3.7 returns for keys_only. etcd answers that from its index,
// which has no leases, so it reports a lease only if a sort by value made it read the
// versions.
func omitValue(kv *mvccpb.KeyValue, keepLease bool) {
	kv.Value = nil
	if !keepLease {
		kv.Lease = 0
	}
}

// passesFilters applies the request's bounds on the create and mod revisions.
func passesFilters(req *pb.RangeRequest, kv *KeyValue) bool {
	within := func(rev Revision, lowest, highest int64) bool {
		return int64(rev) >= lowest && (highest == 0 || int64(rev) <= highest)
	}
	return within(kv.Modified, req.MinModRevision, req.MaxModRevision) &&
		within(kv.Created, req.MinCreateRevision, req.MaxCreateRevision)
}

// sortOrder returns the comparison that the request sorts by. It returns nil for ascending
// keys, which is the order of a scan and needs no sort.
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
	// order is from sortOrder, and a limit that is not positive means none.
	order func(a, b *mvccpb.KeyValue) int
	limit int64
	kvs   []*mvccpb.KeyValue
	// bytes is the memory of kvs.
	bytes int64
	// more says that the limit has left out some version.
	more bool
	slab slab[mvccpb.KeyValue]
}

// newKeyValue returns a message to offer. If many may be dropped, each has its own
// allocation, so that the ones that stay do not keep the values of the others in memory.
func (s *selection) newKeyValue() *mvccpb.KeyValue {
	const slabKeys = 64
	if s.order != nil {
		return new(mvccpb.KeyValue)
	}
	return &s.slab.take(1, slabKeys)[0]
}

// offer adds the next key of the scan, and reports whether a later key could still be selected.
func (s *selection) offer(kv *mvccpb.KeyValue) bool {
	s.kvs = append(s.kvs, kv)
	s.bytes += memory(kv.Key, kv.Value)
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

// trim sorts the versions and drops those beyond the limit.
func (s *selection) trim() {
	if s.order != nil {
		slices.SortFunc(s.kvs, s.order)
	}
	if s.limit > 0 && int64(len(s.kvs)) > s.limit {
		for _, kv := range s.kvs[s.limit:] {
			s.bytes -= memory(kv.Key, kv.Value)
		}
		s.kvs = slices.Delete(s.kvs, int(s.limit), len(s.kvs))
		s.more = true
	}
}
