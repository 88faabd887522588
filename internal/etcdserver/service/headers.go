// Package service is etcd's services as one member gives them: KV, Lease,
// Cluster, Auth, and the hashes and probes of Maintenance. Each service turns a
// request that has passed etcd's checks into writes and reads of package request,
// and builds etcd's response. The package knows nothing of gRPC, of etcd's error
// texts, or of how the member is put together.
package service

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Headers builds the headers of a member's responses.
type Headers struct {
	cluster    uint64
	leadership *request.Leadership
}

// NewHeaders is given the cluster's ID.
func NewHeaders(cluster uint64, l *request.Leadership) Headers { return Headers{cluster, l} }

// At returns a header with a revision.
func (h Headers) At(rev mvcc.Revision) *pb.ResponseHeader {
	return h.complete(&pb.ResponseHeader{Revision: int64(rev)})
}

// complete fills in a header that has only its revision.
func (h Headers) complete(header *pb.ResponseHeader) *pb.ResponseHeader {
	header.ClusterId = h.cluster
	header.MemberId = uint64(h.leadership.Self())
	header.RaftTerm = uint64(h.leadership.Status().Term)
	return header
}
