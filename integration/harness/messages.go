package harness

import pb "go.etcd.io/etcd/api/v3/etcdserverpb"

// PutOp makes a Txn operation of a put.
func PutOp(request *pb.PutRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: request}}
}

// RangeOp makes a Txn operation of a range.
func RangeOp(request *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: request}}
}

// DeleteOp makes a Txn operation of a delete.
func DeleteOp(request *pb.DeleteRangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: request}}
}

// TxnOp makes a Txn operation of a nested Txn.
func TxnOp(request *pb.TxnRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: request}}
}

// CreateWatch makes a watch stream's message of a create request.
func CreateWatch(request *pb.WatchCreateRequest) *pb.WatchRequest {
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}
}

// Anonymize clears what a header says of the member that answered, leaving the revision.
// It reports whether the cluster, the member and the term were all set.
func Anonymize(header *pb.ResponseHeader) bool {
	if header.GetClusterId() == 0 || header.GetMemberId() == 0 || header.GetRaftTerm() == 0 {
		return false
	}
	header.ClusterId, header.MemberId, header.RaftTerm = 0, 0, 0
	return true
}
