package forwarder

import (
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(key, value string, lease int64) *pb.TxnRequest {
	return mvcc.PutTxn(&pb.PutRequest{Key: []byte(key), Value: []byte(value), Lease: lease})
}

// holderOf returns a caller that has a certificate with this name.
func holderOf(t *testing.T, name string) auth.Caller {
	tokens, err := auth.NewTokens(auth.Config{ClientCertAuth: true}, slog.Default())
	check(t, err)
	return tokens.Identify(auth.Credentials{CommonName: name, HasCertificate: true}, time.Time{})
}

func noneKnown(journal.RequestID) bool { return false }

func TestRequestsSurviveEncodingAndBadBytesAreRefused(t *testing.T) {
	for i, body := range []proto.Message{
		put("key", "value", 7), &pb.TxnRequest{}, &pb.CompactionRequest{Revision: 5}, &pb.LeaseGrantRequest{ID: -1, TTL: 5},
		&pb.LeaseRevokeRequest{ID: 3}, &pb.LeaseKeepAliveRequest{ID: 3}, &pb.AlarmRequest{MemberID: 4}, &pb.Member{Name: "a"},
		&pb.MemberAddRequest{IsLearner: true}, &pb.MemberRemoveRequest{ID: 5}, &pb.MemberUpdateRequest{ID: 6}, &pb.MemberPromoteRequest{ID: 7},
		&pb.InternalRaftRequest{AuthEnable: &pb.AuthEnableRequest{}}, LoginBody(auth.Login{}),
	} {
		want := Request{ID: journal.RequestID{Sender: journal.Sender{Member: 1 << 63, Boot: 2}, Sequence: 300}, OldestPending: 7, Body: body}
		if i%2 == 0 {
			want.Caller = holderOf(t, "ann")
			want.Retry = &journal.Retry{Created: 1e12, ID: journal.Hash{1}, Digest: journal.Hash{15: 2}}
		}
		var w wire.Writer
		check(t, want.encode(&w, proto.Size(body)))

		r := wire.NewReader(slices.Concat(w, w))
		for range 2 {
			got, ok := DecodeRequest(r, noneKnown)
			if !ok || got.ID != want.ID || got.OldestPending != want.OldestPending || got.Caller != want.Caller || !reflect.DeepEqual(got.Retry, want.Retry) || !proto.Equal(got.Body, body) {
				t.Fatalf("got %+v, %v, want %+v", got, ok, want)
			}
		}
		check(t, r.Finish())

		for n := range len(w) {
			if _, ok := DecodeRequest(wire.NewReader(w[:n]), noneKnown); ok {
				t.Fatalf("%d of the %d bytes of a %T decoded", n, len(w), body)
			}
			// What still decodes must be of a kind that the decider knows, or kindOf panics.
			if got, ok := DecodeRequest(wire.NewReader(slices.Concat(w[:n], []byte{^w[n]}, w[n+1:])), noneKnown); ok {
				kindOf(got.Body)
			}
		}
	}
	for name, data := range map[string][]byte{"an unknown kind": {1, 1, 1, 0, 0, 0, 0, 0, 0x7f, 0}, "a bad body": {1, 1, 1, 0, 0, 0, 0, 0, kindOf(&pb.TxnRequest{}), 1, 0xff}} {
		if _, ok := DecodeRequest(wire.NewReader(data), noneKnown); ok {
			t.Errorf("%s decoded", name)
		}
	}
}

// An OldestPending that wrapped round would make the deduplication table drop all of that member's later writes.
func TestARequestWhoseOldestPendingIsBelowOneIsRefused(t *testing.T) {
	for behind, want := range []bool{true, false, false} {
		_, ok := DecodeRequest(wire.NewReader([]byte{1, 1, 1, byte(behind), 0, 0, 0, 0, kindOf(&pb.TxnRequest{}), 0}), noneKnown)
		expect.Equal(t, "accepted", ok, want)
	}
}

func TestACompressedTxnReachesTheLeaderCompressed(t *testing.T) {
	value := strings.Repeat("pod ", 1000)
	body, compressed := mvcc.CompressPuts(put("key", value, 7))
	for _, leader := range []raftimpl.NodeID{1, 2} {
		g := newRig(t)
		g.SetLeader(2, leader)
		w := &Write{Body: body, Compressed: compressed, Size: proto.Size(body), Deadline: g.sim.Now().Add(time.Minute)}
		w.Done = func(journal.Outcome, *journal.View) {}
		g.Submit(w)
		expect.Equal(t, "the plain bytes count against the bound", g.waitingBytes > len(value), true)
		// A plain request follows in the same message.
		plain := g.submit(put("next", "v", 0))
		expect.Equal(t, "received", g.sequences(leader), "[1 2]")

		got := g.received[leader][0]
		v := got.Compressed.Value(got.Body.(*pb.TxnRequest).Success[0].GetRequestPut())
		expect.Equal(t, "the value is compressed", v.IsCompressed(), true)
		expect.Equal(t, "the value", string(expect.Must(v.Bytes())), value)
		expect.Equal(t, "the plain request has sizes", g.received[leader][1].Compressed != nil, false)
		g.Abandon(w)
		g.Abandon(plain)
		expect.Equal(t, "waiting bytes at the end", g.waitingBytes, 0)
	}
}

func encodedCompressedTxn(t testing.TB) []byte {
	req := Request{ID: journal.RequestID{Sequence: 9}, OldestPending: 7}
	req.Body, req.Compressed = mvcc.CompressPuts(put("key", strings.Repeat("pod ", 1000), 7))
	var w wire.Writer
	if err := req.encode(&w, proto.Size(req.Body)); err != nil {
		t.Fatal(err)
	}
	return w
}

func TestACompressedTxnIsReadWholeOrRefused(t *testing.T) {
	data := encodedCompressedTxn(t)
	for _, known := range []bool{false, true} {
		r := wire.NewReader(data)
		_, ok := DecodeRequest(r, func(journal.RequestID) bool { return known })
		expect.Equal(t, "it is accepted", ok, true)
		expect.Error(t, r.Finish(), nil)
	}
	for n := range len(data) {
		_, ok := DecodeRequest(wire.NewReader(data[:n]), noneKnown)
		expect.Equal(t, "a first part is accepted", ok, false)
	}
	data[len(data)-1]++
	_, ok := DecodeRequest(wire.NewReader(data), noneKnown)
	expect.Equal(t, "another size than the value's is accepted", ok, false)
}
