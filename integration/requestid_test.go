package integration

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	clientIDKey  = "hmetcd-client-id"
	requestIDKey = "hmetcd-request-id"
	maxIDBytes   = 128
)

func requestID(age time.Duration, text string) string {
	return fmt.Sprintf("%d-%s", time.Now().Add(-age).UnixMilli(), text)
}

func withIDs(t *testing.T, client, request string) context.Context {
	return metadata.AppendToOutgoingContext(harness.Context(t), clientIDKey, client, requestIDKey, request)
}

type response interface {
	proto.Message
	GetHeader() *pb.ResponseHeader
}

func TestRepeatGetsTheFirstResponse(t *testing.T) {
	c := start(t, 3)
	first := c.Members[0]
	for _, key := range []string{"put", "deleted/a", "deleted/b", "txn"} {
		put(t, first, key, "original")
	}
	lease := grant(t, first, immortalTTL)
	attach(t, first, lease, "leased")

	swap := &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte("txn"), Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: []byte("original")}}},
		Success: []*pb.RequestOp{
			harness.RangeOp(&pb.RangeRequest{Key: zero, RangeEnd: zero}),
			harness.PutOp(&pb.PutRequest{Key: []byte("txn"), Value: []byte("swapped"), PrevKv: true}),
			harness.TxnOp(&pb.TxnRequest{Success: []*pb.RequestOp{harness.RangeOp(&pb.RangeRequest{Key: []byte("txn")})}}),
		},
		Failure: []*pb.RequestOp{harness.RangeOp(&pb.RangeRequest{Key: []byte("put")})},
	}
	writes := []struct {
		name     string
		method   string
		request  proto.Message
		response response
	}{
		{"put", pb.KV_Put_FullMethodName, &pb.PutRequest{Key: []byte("put"), Value: []byte("new"), PrevKv: true}, &pb.PutResponse{}},
		{"delete", pb.KV_DeleteRange_FullMethodName, &pb.DeleteRangeRequest{Key: []byte("deleted/"), RangeEnd: []byte("deleted0"), PrevKv: true}, &pb.DeleteRangeResponse{}},
		{"txn", pb.KV_Txn_FullMethodName, swap, &pb.TxnResponse{}},
		{"failed txn", pb.KV_Txn_FullMethodName, swap, &pb.TxnResponse{}},
		{"grant", pb.Lease_LeaseGrant_FullMethodName, &pb.LeaseGrantRequest{TTL: immortalTTL}, &pb.LeaseGrantResponse{}},
		{"revoke", pb.Lease_LeaseRevoke_FullMethodName, &pb.LeaseRevokeRequest{ID: lease}, &pb.LeaseRevokeResponse{}},
	}
	stamp := requestID(0, "")
	send := func(m *harness.Member, i int, into response) {
		w := writes[i]
		harness.Check(t, w.name+" on "+m.Name, m.Conn.Invoke(withIDs(t, "client", stamp+w.name), w.method, w.request, into))
		harness.Anonymize(into.GetHeader())
	}
	sendRefused := func(m *harness.Member) {
		_, err := m.Put(withIDs(t, "client", stamp+"refused"), &pb.PutRequest{Key: []byte("later"), IgnoreValue: true})
		wantError(t, "a put that was refused the first time, on "+m.Name, err, rpctypes.ErrGRPCKeyNotFound)
	}
	for i, w := range writes {
		send(c.Member(i), i, w.response)
	}
	sendRefused(first)

	// Evaluated afresh, every request would now turn out differently.
	var revision int64
	for _, key := range []string{"put", "deleted/a", "txn", "later"} {
		revision = put(t, first, key, "since")
	}
	repeat := func(when string, members []*harness.Member) {
		for _, m := range members {
			for i, w := range writes {
				again := proto.CloneOf(w.response)
				proto.Reset(again)
				send(m, i, again)
				wantEqual(t, fmt.Sprintf("%s repeated on %s %s", w.name, m.Name, when), again, w.response)
			}
			sendRefused(m)
			wantEqual(t, "revision "+when, revisionOf(t, m), revision)
		}
	}
	repeat("at once", c.Members)
	compact(t, first, revision)
	repeat("after a compaction", c.Members)
	leader := c.Leader()
	leader.Kill()
	repeat("after the leader died", c.Except(leader))
	leader.Restart()
	repeat("after a restart", []*harness.Member{leader})
}

func TestSimultaneousRepeatsApplyOnce(t *testing.T) {
	const requests = 30
	c := start(t, 3)
	for i := range int64(requests) {
		ctx := withIDs(t, "client", requestID(0, fmt.Sprint(i)))
		var group sync.WaitGroup
		for n := range 2 * len(c.Members) {
			group.Go(func() {
				response, err := c.Member(n).Put(ctx, &pb.PutRequest{Key: []byte("key")})
				if err != nil || response.Header.Revision != firstWrite+i {
					t.Errorf("request %d: got {%v}, error %v, want revision %d", i, response, err, firstWrite+i)
				}
			})
		}
		group.Wait()
		if t.Failed() {
			return
		}
	}
	wantEqual(t, "version", get(t, c.Members[0], "key").GetVersion(), requests)
}

func TestRequestIDRules(t *testing.T) {
	m := start(t, 1).Members[0]
	request := &pb.PutRequest{Key: []byte("key")}
	used := requestID(0, "used")
	padded := func(text string, size int) string { return text + strings.Repeat("x", size-len(text)) }
	accepted := [][2]string{
		{"client", used},
		{"another client", used},
		{"client", requestID(0, "with-more-dashes")},
		{"client", requestID(10*time.Second, "recent")},
		{padded("", maxIDBytes), padded(used, maxIDBytes)},
	}
	for i, ids := range accepted {
		response, err := m.Put(withIDs(t, ids[0], ids[1]), request)
		harness.Check(t, fmt.Sprintf("a put with IDs %q", ids), err)
		wantEqual(t, fmt.Sprintf("revision of a put with IDs %q", ids), response.Header.Revision, int64(firstWrite+i))
	}

	for _, refusal := range []struct {
		name     string
		metadata []string
		want     codes.Code
	}{
		{"no request ID", []string{clientIDKey, "client"}, codes.InvalidArgument},
		{"no client ID", []string{requestIDKey, requestID(0, "alone")}, codes.InvalidArgument},
		{"a long client ID", []string{clientIDKey, padded("", maxIDBytes+1), requestIDKey, used}, codes.InvalidArgument},
		{"a long request ID", []string{clientIDKey, "client", requestIDKey, padded(used, maxIDBytes+1)}, codes.InvalidArgument},
		{"no creation time", []string{clientIDKey, "client", requestIDKey, "today-1"}, codes.InvalidArgument},
		{"the IDs of another request", []string{clientIDKey, "client", requestIDKey, used}, codes.InvalidArgument},
		{"an ID just too old", []string{clientIDKey, "client", requestIDKey, requestID(61*time.Second, "old")}, codes.FailedPrecondition},
		{"an ancient ID", []string{clientIDKey, "client", requestIDKey, "1-old"}, codes.FailedPrecondition},
	} {
		ctx := metadata.AppendToOutgoingContext(harness.Context(t), refusal.metadata...)
		_, err := m.Put(ctx, &pb.PutRequest{Key: []byte("key"), Value: []byte("different")})
		wantCode(t, "a put with "+refusal.name, err, refusal.want)
	}
	wantEqual(t, "version after the refusals", get(t, m, "key").GetVersion(), int64(len(accepted)))
}
