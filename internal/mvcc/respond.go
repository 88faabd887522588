package mvcc

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// The Meter is charged this much for each operation of a Txn, however few keys it finds.
const (
	operationScanned = 4 << 10
	operationHeld    = 256
)

// Respond builds the response of a Txn that was evaluated against this snapshot and took these
// branches. It reads only what the response shows, so a plain put reads nothing. Of each
// header it fills in only the revision.
func (s Snapshot) Respond(txn *pb.TxnRequest, branches Branches) (*pb.TxnResponse, error) {
	return response{Snapshot: s, branches: branches}.build(txn)
}

// RespondUnchanged is Respond for a Txn that is known to have changed nothing. Its deletes are
// answered without a read, which could have to step over a great many deleted keys to find
// that none exists.
func (s Snapshot) RespondUnchanged(txn *pb.TxnRequest, branches Branches) (*pb.TxnResponse, error) {
	return response{Snapshot: s, branches: branches, unchanged: true}.build(txn)
}

func (r response) build(txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	// Evaluate has checked the ranges against the compaction point of its time.
	// A later compaction must not fail a Txn that has taken effect.
	r.Compacted = NeverCompacted
	r.next = r.Revision + 1
	if !r.unchanged && readsOwnWrites(branch(txn, r.branches[0])) {
		r.own = NewTail()
		r.Reader = &Overlay{Tail: r.own, Base: r.Reader, BaseAt: r.Revision}
	}
	resp, err := r.txn(txn)
	if err != nil {
		return nil, err
	}
	resp.Header.Revision = int64(r.Revision)
	return resp, nil
}

// readsOwnWrites reports whether a range or delete in ops might follow a write.
func readsOwnWrites(ops []*pb.RequestOp) bool {
	wrote := false
	for op := range Operations(&pb.TxnRequest{Success: ops}) {
		deletes := op.GetRequestDeleteRange() != nil
		if wrote && (deletes || op.GetRequestRange() != nil) {
			return true
		}
		wrote = wrote || deletes || op.GetRequestPut() != nil
	}
	return false
}

// response is a Txn that is being answered. The Revision of its Snapshot becomes next with the first write.
type response struct {
	Snapshot
	next Revision
	// branches are those still to be taken.
	branches Branches
	// own has the Txn's writes so far, laid over the Reader. It is nil unless a later operation may see them.
	own       *Tail
	unchanged bool
}

func (r *response) txn(txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	resp := &pb.TxnResponse{Header: &pb.ResponseHeader{}, Succeeded: r.branches[0]}
	r.branches = r.branches[1:]
	ops := branch(txn, resp.Succeeded)
	resp.Responses = make([]*pb.ResponseOp, len(ops))
	for i, op := range ops {
		err := r.use(operationScanned, operationHeld)
		if err != nil {
			return nil, err
		}
		if resp.Responses[i], err = r.operation(op); err != nil {
			return nil, err
		}
	}
	return resp, nil
}

func (r *response) operation(op *pb.RequestOp) (*pb.ResponseOp, error) {
	switch op := op.Request.(type) {
	case *pb.RequestOp_RequestRange:
		resp, err := r.Range(op.RequestRange)
		return &pb.ResponseOp{Response: &pb.ResponseOp_ResponseRange{ResponseRange: resp}}, err
	case *pb.RequestOp_RequestPut:
		resp, err := r.put(op.RequestPut)
		return &pb.ResponseOp{Response: &pb.ResponseOp_ResponsePut{ResponsePut: resp}}, err
	case *pb.RequestOp_RequestDeleteRange:
		resp, err := r.deleteRange(op.RequestDeleteRange)
		return &pb.ResponseOp{Response: &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: resp}}, err
	case *pb.RequestOp_RequestTxn:
		resp, err := r.txn(op.RequestTxn)
		return &pb.ResponseOp{Response: &pb.ResponseOp_ResponseTxn{ResponseTxn: resp}}, err
	default:
		panic("mvcc: an empty operation got past the request checks")
	}
}

func (r *response) put(req *pb.PutRequest) (*pb.PutResponse, error) {
	resp := &pb.PutResponse{}
	if req.PrevKv || r.own != nil {
		// Read below next, because the Reader may already hold this very put there.
		// That misses nothing, since no earlier operation may have written this key.
		prev, found, err := r.Reader.Get(req.Key, r.next-1, Detail(req.PrevKv || req.IgnoreValue))
		if err != nil {
			return nil, err
		}
		if found && req.PrevKv {
			if err := r.use(prev.Size(), prev.Size()); err != nil {
				return nil, err
			}
			if resp.PrevKv, err = prev.Proto(); err != nil {
				return nil, err
			}
		}
		if r.own != nil {
			r.own.Add(new(put(req, PlainValue(req.Value), &prev, r.next)))
		}
	}
	r.Revision = r.next
	resp.Header = r.header()
	return resp, nil
}

func (r *response) deleteRange(req *pb.DeleteRangeRequest) (resp *pb.DeleteRangeResponse, err error) {
	resp = new(pb.DeleteRangeResponse)
	if r.unchanged {
		resp.Header = r.header()
		return resp, nil
	}
	span := SpanOf(req.Key, req.RangeEnd)
	var deleted [][]byte
	if req.PrevKv || r.own != nil {
		err = r.visit(span, r.Revision, Detail(req.PrevKv), func(kv KeyValue) (held int64, _ bool, _ error) {
			resp.Deleted++
			if r.own != nil {
				deleted = append(deleted, kv.Key)
				held = DeletionMemory(kv.Key)
			}
			if !req.PrevKv {
				return held, true, nil
			}
			prev, err := kv.Proto()
			resp.PrevKvs = append(resp.PrevKvs, prev)
			return held + kv.responseMemory(), true, err
		})
		if err != nil {
			return nil, err
		}
	} else {
		resp.Deleted, err = count(r.Reader, span, r.Revision)
	}
	if r.own != nil {
		for _, key := range deleted {
			r.own.Add(&Write{KeyValue: KeyValue{Key: key, Modified: r.next}})
		}
	}
	if resp.Deleted > 0 {
		r.Revision = r.next
	}
	resp.Header = r.header()
	return resp, err
}
