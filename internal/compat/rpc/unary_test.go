package rpc

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

var key = []byte("k")

type unaryCall struct {
	method  string
	request proto.Message
	write   bool
}

func (c unaryCall) on(ctx context.Context, r rig, pairs ...string) error {
	return r.conn.Invoke(metadata.AppendToOutgoingContext(ctx, pairs...), c.method, c.request, &emptypb.Empty{})
}

func txnOf(op *pb.RequestOp) *pb.TxnRequest { return &pb.TxnRequest{Success: []*pb.RequestOp{op}} }

func keyCalls(key []byte) []unaryCall {
	get, put := &pb.RangeRequest{Key: key}, &pb.PutRequest{Key: key}
	return []unaryCall{
		{pb.KV_Range_FullMethodName, get, false},
		{pb.KV_Put_FullMethodName, put, true},
		{pb.KV_DeleteRange_FullMethodName, &pb.DeleteRangeRequest{Key: key}, true},
		{pb.KV_Txn_FullMethodName, txnOf(&pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: get}}), false},
		{pb.KV_Txn_FullMethodName, txnOf(&pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}}), true},
	}
}

func unaryCalls() []unaryCall {
	return append(keyCalls(key), []unaryCall{
		{pb.KV_Compact_FullMethodName, &pb.CompactionRequest{Revision: 1}, true},
		{pb.Lease_LeaseGrant_FullMethodName, &pb.LeaseGrantRequest{TTL: 1}, true},
		{pb.Lease_LeaseRevoke_FullMethodName, &pb.LeaseRevokeRequest{ID: 1}, true},
		{pb.Lease_LeaseTimeToLive_FullMethodName, &pb.LeaseTimeToLiveRequest{ID: 1}, false},
		{pb.Lease_LeaseLeases_FullMethodName, &pb.LeaseLeasesRequest{}, false},
		{pb.Cluster_MemberList_FullMethodName, &pb.MemberListRequest{Linearizable: true}, false},
		{pb.Maintenance_Alarm_FullMethodName, &pb.AlarmRequest{}, false},
		{pb.Maintenance_Alarm_FullMethodName, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE}, true},
		{pb.Maintenance_Status_FullMethodName, &pb.StatusRequest{}, false},
	}...)
}

func TestEveryCallPassesTheGate(t *testing.T) {
	for _, c := range unaryCalls() {
		t.Run(c.method, func(t *testing.T) {
			withRig(t, nil, func(t *testing.T, r rig) {
				r.onCall(func(_ context.Context, got proto.Message) error {
					if !proto.Equal(got, c.request) {
						t.Errorf("the member got %v", got)
					}
					return nil
				})
				wantStatus(t, c.on(t.Context(), r, "hasleader", "true", clientIDKey, "c", requestIDKey, "1-r"), nil)
				r.setLeader(0)
				wantStatus(t, c.on(t.Context(), r, "hasleader", "false"), nil)
				wantStatus(t, c.on(t.Context(), r, "hasleader", "true"), rpctypes.ErrGRPCNoLeader)
				if n := r.settledCalls(); n != 2 {
					t.Errorf("the member was called %d times", n)
				}

				r.onCall(func(context.Context, proto.Message) error { return request.ErrTimeout })
				want := rpctypes.ErrGRPCTimeout
				if c.write {
					want = errRetryID
				}
				wantStatus(t, c.on(t.Context(), r, clientIDKey, "alone"), want)
			})
		})
	}
}

// Go's client will not send such metadata, so this starts behind the transport.
func TestAClientVersionMustBeText(t *testing.T) {
	ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs("client-api-version", "\xff", "hasleader", "true"))
	wantStatus(t, new(dispatcher).stream(ctx, rpctypes.ErrGRPCEmptyKey, nil), rpctypes.ErrGRPCInvalidClientAPIVersion)
}

func TestBadRequestsNeverReachTheMember(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r rig) {
		r.setLeader(0)
		for _, c := range keyCalls(nil) {
			wantStatus(t, c.on(t.Context(), r), rpctypes.ErrGRPCEmptyKey)
			wantStatus(t, c.on(t.Context(), r, "hasleader", "true"), rpctypes.ErrGRPCNoLeader)
		}
		stream, err := pb.NewKVClient(r.conn).RangeStream(t.Context(), &pb.RangeRequest{})
		wantStatus(t, err, nil)
		_, err = stream.Recv()
		wantStatus(t, err, rpctypes.ErrGRPCEmptyKey)
		if _, err := pb.NewMaintenanceClient(r.conn).Alarm(t.Context(), &pb.AlarmRequest{Action: 9}); status.Code(err) != codes.InvalidArgument {
			t.Errorf("an unknown alarm action: %v", err)
		}
		if n := r.settledCalls(); n != 0 {
			t.Errorf("the member was called %d times", n)
		}
	})
}

func TestOnlyWritesAreMeasuredUntilGRPCsCap(t *testing.T) {
	withRig(t, map[string]string{"max-request-bytes": "1000"}, func(t *testing.T, r rig) {
		for _, c := range keyCalls(make([]byte, 512<<10)) {
			var want error
			if c.write {
				want = rpctypes.ErrGRPCRequestTooLarge
			}
			wantStatus(t, c.on(t.Context(), r), want)
		}
		for _, c := range keyCalls(make([]byte, 512<<10+1000)) {
			if err := c.on(t.Context(), r); status.Code(err) != codes.ResourceExhausted {
				t.Errorf("%s: %v", c.method, err)
			}
		}
	})
}

func TestErrorsHaveEtcdsCodesAndText(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r rig) {
		for cause, want := range map[error]string{
			mvcc.ErrCompacted:           "OutOfRange etcdserver: mvcc: required revision has been compacted",
			mvcc.ErrFutureRevision:      "OutOfRange etcdserver: mvcc: required revision is a future revision",
			mvcc.ErrKeyNotFound:         "InvalidArgument etcdserver: key not found",
			mvcc.ErrLeaseNotFound:       "NotFound etcdserver: requested lease not found",
			journal.ErrLeaseExists:      "FailedPrecondition etcdserver: lease already exists",
			journal.ErrLeaseTTLTooLarge: "OutOfRange etcdserver: too large lease TTL",
			journal.ErrNoSpace:          "ResourceExhausted etcdserver: mvcc: database space exceeded",
			journal.ErrCorrupt:          "DataLoss etcdserver: corrupt cluster",
			journal.ErrTooManyRequests:  "ResourceExhausted etcdserver: too many requests",
			journal.ErrTooLarge:         "InvalidArgument etcdserver: request is too large",
			request.ErrTimeout:          "Unavailable etcdserver: request timed out",
			request.ErrStopped:          "Unavailable etcdserver: server stopped",
			journal.ErrRetryTooOld:      "FailedPrecondition hmetcd: the request ID is older",
			journal.ErrRetryFromFuture:  "InvalidArgument hmetcd: the request ID's creation time",
			journal.ErrRetryDiffers:     "InvalidArgument hmetcd: the request ID was used",
			context.Canceled:            "Canceled context canceled",
			context.DeadlineExceeded:    "DeadlineExceeded context deadline exceeded",
			errors.New("surprise"):      "Unknown wrapped: surprise",
		} {
			r.onCall(func(context.Context, proto.Message) error { return fmt.Errorf("wrapped: %w", cause) })
			s := status.Convert(keyCalls(key)[1].on(t.Context(), r))
			if got := s.Code().String() + " " + s.Message(); !strings.HasPrefix(got, want) {
				t.Errorf("%v: got %s", cause, got)
			}
		}
	})
}

func TestRetryIDs(t *testing.T) {
	long := strings.Repeat("x", maxIDBytes)
	got, ok := parseRetryID([]string{long}, []string{"1700000000123-a-b"})
	if want := (request.RetryID{Client: long, Request: "1700000000123-a-b", Created: time.UnixMilli(1700000000123)}); !ok || got != want {
		t.Errorf("got %v, %v", got, ok)
	}
	for _, client := range [][]string{nil, {""}, {long + "x"}, {"a", "b"}} {
		if _, ok := parseRetryID(client, []string{"1-r"}); ok {
			t.Errorf("took the client %q", client)
		}
	}
	for _, request := range [][]string{nil, {""}, {"1"}, {"-1-r"}, {"+1-r"}, {"x-r"}, {"1700000000123456789-r"}, {"1-" + long}, {"1-r", "2-r"}} {
		if _, ok := parseRetryID([]string{"c"}, request); ok {
			t.Errorf("took the request %q", request)
		}
	}
}

func TestStatusAndHealth(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r rig) {
		s, err := pb.NewMaintenanceClient(r.conn).Status(t.Context(), &pb.StatusRequest{})
		if err != nil || s.Version != "3.7.4" || s.StorageVersion != "3.7.0" || s.DowngradeInfo == nil {
			t.Errorf("got %v, %v", s, err)
		}
		if s.GetDbSize() == 0 {
			t.Error("an empty store's size is zero, which makes etcdctl endpoint status panic")
		}
		h, err := healthpb.NewHealthClient(r.conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
		if h.GetStatus() != healthpb.HealthCheckResponse_SERVING {
			t.Errorf("got %v, %v", h, err)
		}
		r.setLeader(0)
		probe := unaryCall{method: healthpb.Health_Check_FullMethodName, request: &healthpb.HealthCheckRequest{}}
		wantStatus(t, probe.on(t.Context(), r, "hasleader", "true"), rpctypes.ErrGRPCNoLeader)
	})
}
