package mvcc

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Evaluate decides what txn does if it runs right after the snapshot. It returns the branches
// taken and the writes, which are at the next revision. It checks the revisions of range
// operations, but does not run them; Respond does.
//
// The caller must have checked that no put in a branch overlaps another put or a delete. Then
// no write depends on an earlier one, except that a key is deleted only once.
func (s Snapshot) Evaluate(txn *pb.TxnRequest, compressed CompressedPuts, leaseExists func(LeaseID) bool) (Branches, []Write, error) {
	e := evaluation{Snapshot: s, compressed: compressed, leaseExists: leaseExists}
	if err := e.txn(txn); err != nil {
		return nil, nil, err
	}
	return e.branches, e.writes, nil
}

// evaluation is a Txn that is being evaluated. All its reads see the Snapshot, and none sees its writes.
type evaluation struct {
	Snapshot
	compressed  CompressedPuts
	leaseExists func(LeaseID) bool

	branches Branches
	writes   []Write
	// deleted marks the spans that earlier operations have deleted. It is nil before the first delete.
	deleted *SpanMap[bool]
}

func (e *evaluation) txn(txn *pb.TxnRequest) error {
	succeeded, err := e.holds(txn.Compare)
	if err != nil {
		return err
	}
	e.branches = append(e.branches, succeeded)
	for _, op := range branch(txn, succeeded) {
		switch op := op.Request.(type) {
		case *pb.RequestOp_RequestRange:
			err = e.checkRange(op.RequestRange)
		case *pb.RequestOp_RequestPut:
			err = e.put(op.RequestPut)
		case *pb.RequestOp_RequestDeleteRange:
			err = e.deleteRange(op.RequestDeleteRange)
		case *pb.RequestOp_RequestTxn:
			err = e.txn(op.RequestTxn)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// holds reports whether every compare is true of the snapshot.
func (e *evaluation) holds(compares []*pb.Compare) (bool, error) {
	for _, c := range compares {
		// A missing key has zero for its numbers, but no value at all.
		ok := c.Target != pb.Compare_VALUE && isResult(compareNumber(&KeyValue{}, c), c)
		err := e.visit(SpanOf(c.Key, c.RangeEnd), e.Revision, detailFor(c), func(kv KeyValue) (_ int64, _ bool, err error) {
			ok, err = satisfies(&kv, c)
			return 0, ok, err
		})
		if err != nil || !ok {
			return false, err
		}
	}
	return true, nil
}

func (e *evaluation) checkRange(req *pb.RangeRequest) error {
	// Within a Txn, etcd takes a negative revision for a compacted one.
	if req.Revision != 0 && Revision(req.Revision) < e.Compacted {
		return ErrCompacted
	}
	_, err := e.resolve(req.Revision)
	return err
}

func (e *evaluation) put(req *pb.PutRequest) error {
	if req.Lease != 0 && !e.leaseExists(LeaseID(req.Lease)) {
		return ErrLeaseNotFound
	}
	prev, found, err := e.Reader.Get(req.Key, e.Revision, Detail(req.IgnoreValue))
	if err != nil {
		return err
	}
	if !found && (req.IgnoreValue || req.IgnoreLease) {
		return ErrKeyNotFound
	}
	e.writes = append(e.writes, put(req, e.compressed.Value(req), &prev, e.Revision+1))
	return nil
}

func (e *evaluation) deleteRange(req *pb.DeleteRangeRequest) error {
	if e.deleted == nil {
		e.deleted = new(NewSpanMap(false))
	}
	span := SpanOf(req.Key, req.RangeEnd)
	for part, deleted := range e.deleted.Within(span) {
		if deleted {
			continue
		}
		err := each(e.Reader, part, e.Revision, WithoutValues, func(kv KeyValue) bool {
			e.writes = append(e.writes, Deletion(kv.Key, kv.Size(), kv.Lease, e.Revision+1))
			return true
		})
		if err != nil {
			return err
		}
	}
	e.deleted.Set(span, true)
	return nil
}
