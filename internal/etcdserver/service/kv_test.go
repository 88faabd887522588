package service

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// callCount is a prometheus.Observer that only counts.
type callCount int

func (c *callCount) Observe(float64) { *c++ }

func newKV(m *requesttest.Member) *KV {
	return NewKV(m.Path, headersOf(m), new(callCount), new(callCount))
}

func get(key string, serializable bool) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte(key), Serializable: serializable}}}
}

func put(key, value string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: []byte(value)}}}
}

func allKeys() *pb.RangeRequest { return &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}} }

// describe writes each version as key=value@revision.
func describe(kvs ...*mvccpb.KeyValue) string {
	var all []string
	for _, kv := range kvs {
		all = append(all, fmt.Sprintf("%s=%s@%d", kv.Key, kv.Value, kv.ModRevision))
	}
	return strings.Join(all, " ")
}

func TestAWritesHeaderHasTheRevisionAfterIt(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		kv, ctx, key := newKV(m), t.Context(), []byte("k")
		first, err := kv.Put(ctx, &pb.PutRequest{Key: key, Value: []byte("1")})
		expect.Error(t, err, nil)
		expectHeader(t, first.Header, 2)

		second, err := kv.Put(ctx, &pb.PutRequest{Key: key, Value: []byte("2"), PrevKv: true})
		expect.Error(t, err, nil)
		expectHeader(t, second.Header, 3)
		expect.Equal(t, "prev_kv", describe(second.PrevKv), "k=1@2")

		for _, want := range []string{"k=2@3", ""} {
			deleted, err := kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: key, PrevKv: true})
			expect.Error(t, err, nil)
			expectHeader(t, deleted.Header, 4)
			expect.Equal(t, "prev_kvs", describe(deleted.PrevKvs...), want)
		}
	})
}

func TestOnlyATxnThatCouldWriteGoesThroughTheLog(t *testing.T) {
	nested := &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Success: []*pb.RequestOp{put("k", "v")}}}}
	for name, test := range map[string]struct {
		success, failure []*pb.RequestOp
		writes, rounds   int
		revision         int64
	}{
		"serializable ranges":           {success: []*pb.RequestOp{get("a", true), get("b", true)}, revision: 1},
		"one linearizable range":        {success: []*pb.RequestOp{get("a", false), get("b", true)}, rounds: 1, revision: 2},
		"a put":                         {success: []*pb.RequestOp{get("a", true), put("k", "v")}, writes: 1, revision: 3},
		"a nested put":                  {success: []*pb.RequestOp{nested}, writes: 1, revision: 3},
		"a put in the branch not taken": {failure: []*pb.RequestOp{put("k", "v")}, writes: 1, revision: 2},
	} {
		t.Run(name, func(t *testing.T) {
			requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
				m.Lag()
				m.Put("a", "1")
				var reads, writes callCount
				resp, err := NewKV(m.Path, headersOf(m), &reads, &writes).Txn(t.Context(), &pb.TxnRequest{Success: test.success, Failure: test.failure})
				expect.Error(t, err, nil)
				expectHeader(t, resp.Header, test.revision)
				submitted, _ := m.Writes()
				expect.Equal(t, "forwarded writes", len(submitted), test.writes)
				expect.Equal(t, "ReadIndex rounds", m.Rounds(), test.rounds)
				expect.Equal(t, "timed reads and writes", [2]int{int(reads), int(writes)}, [2]int{1 - test.writes, test.writes})
			})
		})
	}
}

func TestRangeAnswersFromOneView(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Put("k", "1")
		m.Put("k", "2")
		m.Commit(journal.Compact{Revision: 3})
		m.Lag()
		m.Put("k", "3")
		for _, test := range []struct {
			serializable bool
			at, header   int64
			want         string
			err          error
		}{
			{serializable: true, header: 3, want: "k=2@3"},
			{header: 4, want: "k=3@4"},
			{at: 3, header: 4, want: "k=2@3"},
			{at: 2, err: mvcc.ErrCompacted},
			{at: 5, err: mvcc.ErrFutureRevision},
		} {
			resp, err := newKV(m).Range(t.Context(), &pb.RangeRequest{Key: []byte("k"), Revision: test.at, Serializable: test.serializable})
			expect.Error(t, err, test.err)
			if err == nil {
				expectHeader(t, resp.Header, test.header)
				expect.Equal(t, "the keys", describe(resp.Kvs...), test.want)
			}
		}
	})
}

func TestEveryKVCallFailsForACallerWithoutPermissionAndWithoutAQuorum(t *testing.T) {
	key := []byte("k")
	for name, call := range map[string]func(context.Context, *KV) error{
		"Range": func(ctx context.Context, kv *KV) error { return errOf(kv.Range(ctx, allKeys())) },
		"RangeStream": func(ctx context.Context, kv *KV) error {
			return kv.RangeStream(ctx, allKeys(), func(*pb.RangeResponse) error { return nil })
		},
		"Put": func(ctx context.Context, kv *KV) error { return errOf(kv.Put(ctx, &pb.PutRequest{Key: key})) },
		"Put with prev_kv": func(ctx context.Context, kv *KV) error {
			return errOf(kv.Put(ctx, &pb.PutRequest{Key: key, PrevKv: true}))
		},
		"DeleteRange": func(ctx context.Context, kv *KV) error {
			return errOf(kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: key}))
		},
		"a Txn that reads": func(ctx context.Context, kv *KV) error {
			return errOf(kv.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{get("k", false)}}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
				m.EnableAuth()
				kv, root := newKV(m), m.Login("root")
				expect.Error(t, call(root, kv), nil)
				expect.Error(t, call(m.Login("alice"), kv), auth.ErrPermissionDenied)
				m.LoseQuorum()
				expect.Error(t, call(root, kv), request.ErrTimeout)
				expect.Equal(t, "no request is left in flight", m.InFlight.IsZero(), true)
			})
		})
	}
}

func errOf(_ proto.Message, err error) error { return err }

func TestAResponseThatIsBuiltLateShowsTheKeysAsTheWriteFoundThem(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Put("a", "old")
		m.ReadFault = func() error {
			m.ReadFault = nil
			expect.Equal(t, "the write counts as in flight", m.InFlight.IsZero(), false)
			m.Put("a", "new")
			m.Commit(journal.Compact{Revision: 4})
			return multiregion.ErrUnavailable
		}
		resp, err := newKV(m).Txn(t.Context(), &pb.TxnRequest{Success: []*pb.RequestOp{put("b", "1"), get("a", false)}})
		expect.Error(t, err, nil)
		expectHeader(t, resp.Header, 3)
		expect.Equal(t, "the range", describe(resp.Responses[1].GetResponseRange().Kvs...), "a=old@2")
	})
}

func TestAWriteThatTookEffectIsNeverReportedAsRefused(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.ReadFault = func() error { return admission.ErrBusy }
		kv := newKV(m)
		expect.Error(t, errOf(kv.Range(t.Context(), allKeys())), admission.ErrBusy)
		expect.Error(t, errOf(kv.Put(t.Context(), &pb.PutRequest{Key: []byte("k"), PrevKv: true})), request.ErrTimeout)
		// Without prev_kv there is nothing to read.
		expect.Error(t, errOf(kv.Put(t.Context(), &pb.PutRequest{Key: []byte("k")})), nil)
	})
}

func TestARangeStreamKeepsTheRevisionAndThePermissionOfItsFirstChunk(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		for _, key := range []string{"a", "b", "c"} {
			m.Put(key, strings.Repeat("v", 1<<20))
		}
		var chunks []*pb.RangeResponse
		expect.Error(t, newKV(m).RangeStream(m.Anonymous(), allKeys(), func(chunk *pb.RangeResponse) error {
			if len(chunks) == 0 {
				m.Put("c", "new")
				m.EnableAuth()
			}
			chunks = append(chunks, chunk)
			return nil
		}), nil)
		expect.Equal(t, "chunks", len(chunks), 3)
		expect.Equal(t, "an earlier chunk's header", chunks[1].Header, nil)
		expectHeader(t, chunks[2].Header, 4)
		expect.Equal(t, "the last key's revision", chunks[2].Kvs[0].ModRevision, 4)

		sends := 0
		expect.Error(t, newKV(m).RangeStream(t.Context(), allKeys(), func(*pb.RangeResponse) error {
			sends++
			return io.ErrClosedPipe
		}), io.ErrClosedPipe)
		expect.Equal(t, "sends to a client that has left", sends, 1)
	})
}

func TestOnlyAPhysicalCompactionWaitsForTheRegions(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Put("k", "1")
		m.Put("k", "2")
		m.Decide = func(_ *journal.State, body proto.Message) journal.Record {
			return journal.Record{Effect: journal.Compact{Revision: mvcc.Revision(body.(*pb.CompactionRequest).Revision)}}
		}
		kv := newKV(m)
		resp, err := kv.Compact(t.Context(), &pb.CompactionRequest{Revision: 1})
		expect.Error(t, err, nil)
		expectHeader(t, resp.Header, 3)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		expect.Error(t, errOf(kv.Compact(ctx, &pb.CompactionRequest{Revision: 2, Physical: true})), context.DeadlineExceeded)

		call := requesttest.Start(func() error {
			return errOf(kv.Compact(t.Context(), &pb.CompactionRequest{Revision: 3, Physical: true}))
		})
		expect.Equal(t, "ended by the usual timeout", call.EndsWithin(20*time.Second), false)
		m.Commit(journal.UpdateRegions{Update: ledger.RaiseWatermark{Receipt: ledger.Receipt{Watermark: multiregion.Watermark{Through: 3, Compacted: 3}}}})
		expect.Equal(t, "ended once the regions have followed", call.EndsWithin(time.Second), true)
		expect.Error(t, call.Wait(), nil)
	})
}
