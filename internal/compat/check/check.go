// Package check refuses the requests that are wrong whatever keys the cluster holds. It looks only
// at the request, and knows nothing of the member. Its errors are etcd's gRPC statuses, and a
// request with several faults gets the one that etcd finds first.
package check

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Package rpctypes has no values for these errors. The first two have etcd's text.
var (
	errStreamSort   = status.Error(codes.Unimplemented, "RangeStream does not support custom sort orders")
	errStreamFilter = status.Error(codes.Unimplemented, "RangeStream does not support revision filters")
	errAlarmAction  = status.Error(codes.InvalidArgument, "hmetcd: an alarm request's action must be GET, ACTIVATE or DEACTIVATE")
)

// Range checks a read.
func Range(r *pb.RangeRequest) error {
	switch {
	case len(r.Key) == 0:
		return rpctypes.ErrGRPCEmptyKey
	case r.SortOrder < pb.RangeRequest_NONE || r.SortOrder > pb.RangeRequest_DESCEND,
		r.SortTarget < pb.RangeRequest_KEY || r.SortTarget > pb.RangeRequest_VALUE:
		return rpctypes.ErrGRPCInvalidSortOption
	}
	return nil
}

// RangeStream checks a read whose answer comes in chunks.
func RangeStream(r *pb.RangeRequest) error {
	if err := Range(r); err != nil {
		return err
	}
	byKey := r.SortOrder == pb.RangeRequest_ASCEND && r.SortTarget == pb.RangeRequest_KEY
	switch {
	case r.SortOrder != pb.RangeRequest_NONE && !byKey:
		return errStreamSort
	case r.MinModRevision|r.MaxModRevision|r.MinCreateRevision|r.MaxCreateRevision != 0:
		return errStreamFilter
	}
	return nil
}

// Put checks a put.
func Put(r *pb.PutRequest) error {
	switch {
	case len(r.Key) == 0:
		return rpctypes.ErrGRPCEmptyKey
	case r.IgnoreValue && len(r.Value) > 0:
		return rpctypes.ErrGRPCValueProvided
	case r.IgnoreLease && r.Lease != 0:
		return rpctypes.ErrGRPCLeaseProvided
	}
	return nil
}

// DeleteRange checks a delete.
func DeleteRange(r *pb.DeleteRangeRequest) error {
	if len(r.Key) == 0 {
		return rpctypes.ErrGRPCEmptyKey
	}
	return nil
}

// Alarm checks a request to list, raise or clear alarms.
func Alarm(r *pb.AlarmRequest) error {
	if r.Action < pb.AlarmRequest_GET || r.Action > pb.AlarmRequest_DEACTIVATE {
		return errAlarmAction
	}
	return nil
}

// Txn checks a transaction. In one that passes, a key that is put is not also put or deleted by
// another operation, however the compares turn out.
func Txn(r *pb.TxnRequest, maxOps int) error {
	if err := checkStructure(r, maxOps); err != nil {
		return err
	}
	if hasDuplicate(r.Success) || hasDuplicate(r.Failure) {
		return rpctypes.ErrGRPCDuplicateKey
	}
	return nil
}

// checkStructure checks a transaction's length, compares and operations. As in etcd, a transaction
// uses up as much of the allowance as the longest of its three lists, and each one nested in it may
// use all that is left. That bounds the depth too.
func checkStructure(r *pb.TxnRequest, allowance int) error {
	allowance -= max(len(r.Compare), len(r.Success), len(r.Failure))
	if allowance < 0 {
		return rpctypes.ErrGRPCTooManyOps
	}
	for _, c := range r.Compare {
		if len(c.Key) == 0 {
			return rpctypes.ErrGRPCEmptyKey
		}
	}
	for _, ops := range branchesOf(r) {
		for _, op := range ops {
			if err := checkOperation(op, allowance); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkOperation(op *pb.RequestOp, allowance int) error {
	switch op := op.Request.(type) {
	case *pb.RequestOp_RequestRange:
		return Range(op.RequestRange)
	case *pb.RequestOp_RequestPut:
		return Put(op.RequestPut)
	case *pb.RequestOp_RequestDeleteRange:
		return DeleteRange(op.RequestDeleteRange)
	case *pb.RequestOp_RequestTxn:
		return checkStructure(op.RequestTxn, allowance)
	}
	// This is etcd's error for an empty operation, odd as it is.
	return rpctypes.ErrGRPCKeyNotFound
}

func branchesOf(r *pb.TxnRequest) [2][]*pb.RequestOp { return [2][]*pb.RequestOp{r.Success, r.Failure} }

// ReadOnly reports whether etcd treats the transaction as a read: it holds
// ranges and nothing else, not even a nested transaction of ranges.
func ReadOnly(r *pb.TxnRequest) bool {
	for _, ops := range branchesOf(r) {
		for _, op := range ops {
			if op.GetRequestRange() == nil {
				return false
			}
		}
	}
	return true
}
