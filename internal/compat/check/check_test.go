package check

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"
)

func TestFaultsAreFoundInEtcdsOrder(t *testing.T) {
	k := []byte("k")
	gets := func(n int) ops { return slices.Repeat(ops{get("k")}, n) }
	txn := func(compares []*pb.Compare, success, failure ops) error {
		return Txn(&pb.TxnRequest{Compare: compares, Success: success, Failure: failure}, 4)
	}
	for name, c := range map[string]struct{ got, want error }{
		"range":                   {Range(&pb.RangeRequest{Key: k, SortOrder: 2, SortTarget: 4, Limit: -1, Revision: -1}), nil},
		"key before sort":         {Range(&pb.RangeRequest{SortOrder: 3}), rpctypes.ErrGRPCEmptyKey},
		"sort order":              {Range(&pb.RangeRequest{Key: k, SortOrder: 3}), rpctypes.ErrGRPCInvalidSortOption},
		"negative sort order":     {Range(&pb.RangeRequest{Key: k, SortOrder: -1}), rpctypes.ErrGRPCInvalidSortOption},
		"sort target":             {Range(&pb.RangeRequest{Key: k, SortTarget: 5}), rpctypes.ErrGRPCInvalidSortOption},
		"negative sort target":    {Range(&pb.RangeRequest{Key: k, SortTarget: -1}), rpctypes.ErrGRPCInvalidSortOption},
		"stream by key":           {RangeStream(&pb.RangeRequest{Key: k, SortOrder: pb.RangeRequest_ASCEND}), nil},
		"stream with no order":    {RangeStream(&pb.RangeRequest{Key: k, SortTarget: pb.RangeRequest_MOD}), nil},
		"stream with no key":      {RangeStream(&pb.RangeRequest{MinModRevision: 1}), rpctypes.ErrGRPCEmptyKey},
		"stream sort then filter": {RangeStream(&pb.RangeRequest{Key: k, SortOrder: pb.RangeRequest_DESCEND, MinModRevision: 1}), errStreamSort},
		"stream filter":           {RangeStream(&pb.RangeRequest{Key: k, MaxCreateRevision: -1}), errStreamFilter},
		"put":                     {Put(&pb.PutRequest{Key: k, IgnoreValue: true, IgnoreLease: true}), nil},
		"key before value":        {Put(&pb.PutRequest{Value: k, IgnoreValue: true}), rpctypes.ErrGRPCEmptyKey},
		"value before lease":      {Put(&pb.PutRequest{Key: k, Value: k, Lease: 1, IgnoreValue: true, IgnoreLease: true}), rpctypes.ErrGRPCValueProvided},
		"lease":                   {Put(&pb.PutRequest{Key: k, Lease: -1, IgnoreLease: true}), rpctypes.ErrGRPCLeaseProvided},
		"delete":                  {DeleteRange(&pb.DeleteRangeRequest{RangeEnd: k}), rpctypes.ErrGRPCEmptyKey},
		"alarm":                   {Alarm(&pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE}), nil},
		"alarm action":            {Alarm(&pb.AlarmRequest{Action: 3}), errAlarmAction},
		"longest list counts":     {txn(slices.Repeat([]*pb.Compare{{Key: k}}, 4), gets(4), gets(4)), nil},
		"count before keys":       {txn([]*pb.Compare{{}}, nil, gets(5)), rpctypes.ErrGRPCTooManyOps},
		"nested gets the rest":    {txn(nil, ops{nest(gets(2), nil), nest(nil, gets(2))}, nil), nil},
		"nested gets no more":     {txn(nil, ops{nest(gets(2), nil)}, gets(3)), rpctypes.ErrGRPCTooManyOps},
		"compares before ops":     {txn([]*pb.Compare{{}}, ops{{}}, nil), rpctypes.ErrGRPCEmptyKey},
		"success before failure":  {txn(nil, ops{{}}, ops{put("")}), rpctypes.ErrGRPCKeyNotFound},
		"shape before duplicates": {txn(nil, ops{put("k"), put("k")}, ops{del("", "")}), rpctypes.ErrGRPCEmptyKey},
		"duplicate in failure":    {txn(nil, nil, ops{put("k"), put("k")}), rpctypes.ErrGRPCDuplicateKey},
		"one key in both":         {txn(nil, ops{put("k")}, ops{put("k")}), nil},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
}

func TestOnlyRangesAreReadOnly(t *testing.T) {
	if !ReadOnly(&pb.TxnRequest{Success: ops{get("k")}}) {
		t.Error("a range is a write")
	}
	for _, op := range (ops{put("k"), del("k", ""), nest(nil, nil)}) {
		if ReadOnly(&pb.TxnRequest{Success: ops{get("k")}, Failure: ops{op}}) {
			t.Errorf("%v is a read", op)
		}
	}
}

func TestSizeIsThatOfEtcdsLogEntry(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	clock := uint64(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()) << 24 >> 16
	for range 2000 {
		member := r.Uint64() >> r.IntN(64)
		request := &pb.TxnRequest{Success: ops{put(string(make([]byte, r.IntN(1<<r.IntN(16)))))}}
		size := proto.Size(&pb.InternalRaftRequest{Header: &pb.RequestHeader{ID: member<<48 | clock}, Txn: request})
		if Size(proto.Size(request), member, size) != nil || !errors.Is(Size(proto.Size(request), member, size-1), rpctypes.ErrGRPCRequestTooLarge) {
			t.Fatalf("member %x: the limit for %d bytes is not %d", member, proto.Size(request), size)
		}
	}
}

func TestKubernetesWritesAreCheckedWithoutAllocating(t *testing.T) {
	r := &pb.TxnRequest{Compare: []*pb.Compare{{Key: []byte("k")}}, Success: ops{put("k")}, Failure: ops{get("k")}}
	if n := testing.AllocsPerRun(100, func() { _, _ = Txn(r, 128), Size(proto.Size(r), 1, 1000) }); n > 0 {
		t.Fatalf("%v allocations", n)
	}
}
