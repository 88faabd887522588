package mvcc

import (
	"iter"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Branches says, for a Txn and each nested one that ran, whether its compares
// held, in the order they ran.
type Branches []bool

// PutTxn is a Txn with the effect of req, so that one evaluator serves all writes.
func PutTxn(req *pb.PutRequest) *pb.TxnRequest {
	// One allocation holds all the parts, since most writes are puts.
	parts := &struct {
		txn pb.TxnRequest
		ops [1]*pb.RequestOp
		op  pb.RequestOp
		put pb.RequestOp_RequestPut
	}{}
	parts.put.RequestPut = req
	parts.op.Request = &parts.put
	parts.ops[0] = &parts.op
	parts.txn.Success = parts.ops[:]
	return &parts.txn
}

// DeleteTxn is a Txn with the effect of req.
func DeleteTxn(req *pb.DeleteRangeRequest) *pb.TxnRequest {
	op := &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: req}
	return &pb.TxnRequest{Success: []*pb.RequestOp{{Request: op}}}
}

func branch(txn *pb.TxnRequest, succeeded bool) []*pb.RequestOp {
	if succeeded {
		return txn.Success
	}
	return txn.Failure
}

// Operations yields every operation of txn, in both branches and at any depth.
func Operations(txn *pb.TxnRequest) iter.Seq[*pb.RequestOp] {
	return func(yield func(*pb.RequestOp) bool) { walk(txn, yield) }
}

func walk(txn *pb.TxnRequest, yield func(*pb.RequestOp) bool) bool {
	for _, ops := range [][]*pb.RequestOp{txn.Success, txn.Failure} {
		for _, op := range ops {
			if !yield(op) {
				return false
			}
			if nested := op.GetRequestTxn(); nested != nil && !walk(nested, yield) {
				return false
			}
		}
	}
	return true
}

// put returns the write that req makes at rev, with its value in some form. prev is the key's version before, or zero if
// the key does not exist.
func put(req *pb.PutRequest, value Value, prev *KeyValue, rev Revision) Write {
	kv := KeyValue{
		Key:      req.Key,
		Value:    value,
		Created:  prev.Created,
		Modified: rev,
		Version:  prev.Version + 1,
		Lease:    LeaseID(req.Lease),
	}
	if kv.Version == 1 {
		kv.Created = rev
	}
	if req.IgnoreValue {
		kv.Value = prev.Value
	}
	if req.IgnoreLease {
		kv.Lease = prev.Lease
	}
	return Write{KeyValue: kv, ReplacedSize: prev.Size(), ReplacedLease: prev.Lease}
}

// Deletion is the write that ends a key of the given size and lease at rev.
func Deletion(key []byte, size int64, lease LeaseID, rev Revision) Write {
	return Write{KeyValue: KeyValue{Key: key, Modified: rev}, ReplacedSize: size, ReplacedLease: lease}
}
