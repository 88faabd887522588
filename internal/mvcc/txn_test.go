package mvcc

import (
	"bytes"
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/expect"
)

func leaseExists(id LeaseID) bool { return id < 3 }

func randomCompare(r *rand.Rand, head Revision) *pb.Compare {
	c := &pb.Compare{
		Key: randomKey(r), RangeEnd: pick(r, nil, randomEnd(r)),
		Target: pb.Compare_CompareTarget(r.IntN(5)), Result: pb.Compare_CompareResult(r.IntN(4)),
	}
	switch rev := int64(pick(r, 0, between(r, 0, head))); c.Target {
	case pb.Compare_VERSION:
		c.TargetUnion = &pb.Compare_Version{Version: r.Int64N(3)}
	case pb.Compare_CREATE:
		c.TargetUnion = &pb.Compare_CreateRevision{CreateRevision: rev}
	case pb.Compare_MOD:
		c.TargetUnion = &pb.Compare_ModRevision{ModRevision: rev}
	case pb.Compare_VALUE:
		c.TargetUnion = &pb.Compare_Value{Value: randomValue(r)}
	case pb.Compare_LEASE:
		c.TargetUnion = &pb.Compare_Lease{Lease: r.Int64N(3)}
	}
	return c
}

// txnMaker makes Txns in which no put overlaps another put or a delete.
type txnMaker struct {
	r             *rand.Rand
	head          Revision
	puts, deletes []Span
}

func (m *txnMaker) txn(depth int) *pb.TxnRequest {
	txn := &pb.TxnRequest{}
	for range m.r.IntN(3) {
		txn.Compare = append(txn.Compare, randomCompare(m.r, m.head))
	}
	for range m.r.IntN(8) {
		ops := pick(m.r, &txn.Success, &txn.Failure)
		*ops = append(*ops, m.operation(depth))
	}
	return txn
}

func (m *txnMaker) operation(depth int) *pb.RequestOp {
	r, key, end := m.r, randomKey(m.r), pick(m.r, nil, randomEnd(m.r))
	switch kind := r.IntN(6); {
	case kind < 2 && !slices.ContainsFunc(slices.Concat(m.puts, m.deletes), SpanOf(key, nil).Overlaps):
		m.puts = append(m.puts, SpanOf(key, nil))
		req := &pb.PutRequest{Key: key, PrevKv: r.IntN(2) == 0, IgnoreValue: r.IntN(5) == 0, IgnoreLease: r.IntN(5) == 0}
		if !req.IgnoreValue {
			req.Value = randomValue(r)
		}
		if !req.IgnoreLease {
			req.Lease = r.Int64N(31) / 10
		}
		return PutTxn(req).Success[0]
	case kind < 4 && !slices.ContainsFunc(m.puts, SpanOf(key, end).Overlaps):
		m.deletes = append(m.deletes, SpanOf(key, end))
		return DeleteTxn(&pb.DeleteRangeRequest{Key: key, RangeEnd: end, PrevKv: r.IntN(2) == 0}).Success[0]
	case kind == 4 && depth < 2:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: m.txn(depth + 1)}}
	}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: randomRange(r, m.head)}}
}

func (k keyspace) holds(c *pb.Compare) bool {
	kvs := k.named(c.Key, c.RangeEnd)
	if len(kvs) == 0 {
		if c.Target == pb.Compare_VALUE {
			return false
		}
		kvs = []KeyValue{{}}
	}
	return !slices.ContainsFunc(kvs, func(kv KeyValue) bool {
		order := map[pb.Compare_CompareTarget]int{
			pb.Compare_VERSION: cmp.Compare(kv.Version, c.GetVersion()),
			pb.Compare_CREATE:  cmp.Compare(int64(kv.Created), c.GetCreateRevision()),
			pb.Compare_MOD:     cmp.Compare(int64(kv.Modified), c.GetModRevision()),
			pb.Compare_VALUE:   bytes.Compare(kv.plain(), c.GetValue()),
			pb.Compare_LEASE:   cmp.Compare(int64(kv.Lease), c.GetLease()),
		}[c.Target]
		return !map[pb.Compare_CompareResult]bool{
			pb.Compare_EQUAL: order == 0, pb.Compare_NOT_EQUAL: order != 0, pb.Compare_GREATER: order > 0, pb.Compare_LESS: order < 0,
		}[c.Result]
	})
}

// modelTxn runs a Txn in one pass, on a copy of the keys.
type modelTxn struct {
	*history
	compacted Revision
	keys      keyspace
	branches  Branches
	made      []Write
	err       error // the first
}

func (m *modelTxn) header() *pb.ResponseHeader {
	return &pb.ResponseHeader{Revision: int64(m.head()) + int64(min(len(m.made), 1))}
}

func (m *modelTxn) txn(txn *pb.TxnRequest) *pb.TxnResponse {
	resp, ops := &pb.TxnResponse{Header: &pb.ResponseHeader{}, Succeeded: true}, txn.Success
	for _, c := range txn.Compare {
		if !m.at[m.head()].holds(c) {
			resp.Succeeded, ops = false, txn.Failure
		}
	}
	m.branches = append(m.branches, resp.Succeeded)
	for _, op := range ops {
		out := &pb.ResponseOp{}
		switch op := op.Request.(type) {
		case *pb.RequestOp_RequestRange:
			out.Response = &pb.ResponseOp_ResponseRange{ResponseRange: m.read(op.RequestRange)}
		case *pb.RequestOp_RequestPut:
			out.Response = &pb.ResponseOp_ResponsePut{ResponsePut: m.put(op.RequestPut)}
		case *pb.RequestOp_RequestDeleteRange:
			out.Response = &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: m.remove(op.RequestDeleteRange)}
		case *pb.RequestOp_RequestTxn:
			out.Response = &pb.ResponseOp_ResponseTxn{ResponseTxn: m.txn(op.RequestTxn)}
		}
		resp.Responses = append(resp.Responses, out)
	}
	return resp
}

func (m *modelTxn) read(req *pb.RangeRequest) *pb.RangeResponse {
	keys := m.keys
	switch at := Revision(req.Revision); {
	case at > m.head():
		m.err = cmp.Or(m.err, ErrFutureRevision)
	case at != 0 && at < m.compacted:
		m.err = cmp.Or(m.err, ErrCompacted)
	case at > 0:
		keys = m.at[at]
	}
	return keys.answer(req, Revision(m.header().Revision))
}

func (m *modelTxn) put(req *pb.PutRequest) *pb.PutResponse {
	value, lease := req.Value, LeaseID(req.Lease)
	old, found := m.keys[string(req.Key)]
	if !leaseExists(lease) {
		m.err = cmp.Or(m.err, ErrLeaseNotFound)
	} else if !found && (req.IgnoreValue || req.IgnoreLease) {
		m.err = cmp.Or(m.err, ErrKeyNotFound)
	}
	if req.IgnoreValue {
		value = old.plain()
	}
	if req.IgnoreLease {
		lease = old.Lease
	}
	m.made = append(m.made, m.keys.put(req.Key, value, lease, m.head()+1))
	resp := &pb.PutResponse{Header: m.header()}
	if found && req.PrevKv {
		resp.PrevKv = expect.Must(old.Proto())
	}
	return resp
}

func (m *modelTxn) remove(req *pb.DeleteRangeRequest) *pb.DeleteRangeResponse {
	resp := &pb.DeleteRangeResponse{}
	for _, kv := range m.keys.named(req.Key, req.RangeEnd) {
		m.made = append(m.made, m.keys.remove(kv.Key, m.head()+1))
		if resp.Deleted++; req.PrevKv {
			resp.PrevKvs = append(resp.PrevKvs, expect.Must(kv.Proto()))
		}
	}
	resp.Header = m.header()
	return resp
}

func TestTxnsAreEvaluatedAndAnsweredAsIfRunInOnePass(t *testing.T) {
	eachSeed(t, 1500, func(t *testing.T, r *rand.Rand) {
		h := randomHistory(r, 15)
		head := h.head()
		txn := (&txnMaker{r: r, head: head}).txn(0)
		model := &modelTxn{history: h, compacted: pick(r, NeverCompacted, between(r, 0, head)), keys: maps.Clone(h.at[head])}
		want := model.txn(txn)
		want.Header = model.header()

		before, fetchedAt := h.reader(t, r), between(r, FirstRevision, head)
		fetched, err := ReadSetOf(txn).Fetch(before, fetchedAt, 1<<30)
		check(t, err)
		prefetched := &Overlay{Tail: h.tailAbove(between(r, FirstRevision, fetchedAt)), Base: fetched, BaseAt: fetchedAt}
		for _, reader := range []Reader{before, prefetched} {
			sent, compressed := txn, CompressedPuts(nil)
			if r.IntN(2) == 0 {
				sent, compressed = CompressPuts(txn)
			}
			branches, writes, err := Snapshot{Reader: reader, Revision: head, Compacted: model.compacted}.Evaluate(sent, compressed, leaseExists)
			if sameError(t, txn, err, model.err); err == nil {
				same(t, "branches of "+txn.String(), branches, model.branches)
				same(t, "writes of "+txn.String(), inForm(PlainValue, writes), model.made)
			}
		}
		if model.err != nil {
			return
		}

		h.commit(model.keys, model.made)
		h.churn(r, r.IntN(5))
		for _, s := range []Snapshot{{Reader: before, Revision: head, Compacted: model.compacted}, {Reader: h.reader(t, r), Revision: head, Compacted: h.head()}} {
			got, err := s.Respond(txn, model.branches)
			check(t, err)
			sameProto(t, txn, got, want)
		}
	})
}

func TestPrevKVOfAPutAfterAnotherWriteIsNotThePutItself(t *testing.T) {
	a, b := []byte("a"), []byte("b")
	keys, tail := keyspace{}, NewTail()
	old := keys.put(b, []byte("old"), 0, 2)
	for _, w := range []Write{old, keys.put(a, nil, 0, 3), keys.put(b, []byte("new"), 0, 3)} {
		tail.Add(&w)
	}
	txn := PutTxn(&pb.PutRequest{Key: a})
	txn.Success = append(txn.Success, PutTxn(&pb.PutRequest{Key: b, Value: []byte("new"), PrevKv: true}).Success...)
	resp, err := Snapshot{Reader: &Overlay{Tail: tail, Base: &Fetched{}}, Revision: 2}.Respond(txn, Branches{true})
	check(t, err)
	sameProto(t, txn, resp.Responses[1].GetResponsePut().PrevKv, expect.Must(old.Proto()))
}

func TestAReadSetFetchesOnlyTheValuesThatAreNeeded(t *testing.T) {
	keys, tail := keyspace{}, NewTail()
	for _, key := range []string{"a", "b", "c", "d"} {
		tail.Add(new(keys.put([]byte(key), []byte("value"), 0, 2)))
	}
	txn := DeleteTxn(&pb.DeleteRangeRequest{Key: []byte("a"), RangeEnd: []byte("d")})
	txn.Compare = []*pb.Compare{{Key: []byte("b"), Target: pb.Compare_VALUE}}
	set := ReadSetOf(txn)
	fetched, err := set.Fetch(&Overlay{Tail: tail, Base: &Fetched{}}, 2, 1<<30)
	check(t, err)
	var values []string
	for _, kv := range fetched.kvs {
		values = append(values, string(kv.Key)+"="+string(kv.plain()))
	}
	same(t, "fetched", values, []string{"a=", "b=value", "c="})
	same(t, "a range is points", set.Points(), false)
	same(t, "a put is points", ReadSetOf(PutTxn(&pb.PutRequest{Key: []byte("a")})).Points(), true)
	same(t, "overlaps its last key", set.Overlaps(SpanOf([]byte("c"), nil)), true)
	same(t, "overlaps what follows", set.Overlaps(Span{Start: []byte("d")}), false)
}

func TestPlainPutsReadNothingWhateverTheOtherBranchHolds(t *testing.T) {
	txn := PutTxn(&pb.PutRequest{Key: []byte("a")})
	txn.Success = append(txn.Success, PutTxn(&pb.PutRequest{Key: []byte("b")}).Success...)
	txn.Failure = []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte("a")}}}}
	// Any read would panic, for want of a Reader.
	if resp, err := (Snapshot{Revision: 5}).Respond(txn, Branches{true}); err != nil || resp.Header.Revision != 6 {
		t.Errorf("got %v, error %v", resp, err)
	}
}
