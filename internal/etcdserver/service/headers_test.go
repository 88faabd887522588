package service

import (
	"log/slog"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
)

const clusterID = 0xc1

var discard = slog.New(slog.DiscardHandler)

func headersOf(m *requesttest.Member) Headers { return NewHeaders(clusterID, m.Leadership) }

func expectHeader(t *testing.T, got *pb.ResponseHeader, revision int64) {
	t.Helper()
	want := &pb.ResponseHeader{ClusterId: clusterID, MemberId: uint64(requesttest.Self), RaftTerm: uint64(requesttest.Term), Revision: revision}
	if !proto.Equal(got, want) {
		t.Fatalf("got the header %v, want %v", got, want)
	}
}

func TestAHeaderHasThePresentTerm(t *testing.T) {
	leadership := request.NewLeadership(requesttest.Self)
	headers := NewHeaders(clusterID, leadership)
	leadership.Set(2, requesttest.Term)
	expectHeader(t, headers.At(9), 9)
}
