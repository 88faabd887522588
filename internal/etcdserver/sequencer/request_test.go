package sequencer

import (
	"reflect"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/wire"
)

func TestRequestsSurviveEncodingAndBadBytesAreRefused(t *testing.T) {
	for i, body := range []proto.Message{
		put("key", "value", 7), &pb.TxnRequest{}, &pb.CompactionRequest{Revision: 5}, &pb.LeaseGrantRequest{ID: -1, TTL: 5},
		&pb.LeaseRevokeRequest{ID: 3}, &pb.LeaseKeepAliveRequest{ID: 3}, &pb.AlarmRequest{MemberID: 4}, &pb.Member{Name: "a"},
		&pb.MemberAddRequest{IsLearner: true}, &pb.MemberRemoveRequest{ID: 5}, &pb.MemberUpdateRequest{ID: 6}, &pb.MemberPromoteRequest{ID: 7},
		&pb.InternalRaftRequest{AuthEnable: &pb.AuthEnableRequest{}}, LoginBody(auth.Login{}),
	} {
		want := request{id: journal.RequestID{Client: journal.Client{Member: 1 << 63, Boot: 2}, Sequence: 300}, settled: 7, body: body}
		if i%2 == 0 {
			want.caller = holderOf(t, "ann")
			want.retry = &journal.Retry{Created: 1e12, ID: journal.Hash{1}, Digest: journal.Hash{15: 2}}
		}
		var w wire.Writer
		check(t, want.encode(&w, proto.Size(body)))

		r := wire.NewReader(slices.Concat(w, w))
		for range 2 {
			got, ok := decodeRequest(r, new(sequencer).hasTaken)
			if !ok || got.id != want.id || got.settled != want.settled || got.caller != want.caller || !reflect.DeepEqual(got.retry, want.retry) || !proto.Equal(got.body, body) {
				t.Fatalf("got %+v, %v, want %+v", got, ok, want)
			}
		}
		check(t, r.Finish())

		for n := range len(w) {
			if _, ok := decodeRequest(wire.NewReader(w[:n]), new(sequencer).hasTaken); ok {
				t.Fatalf("%d of the %d bytes of a %T decoded", n, len(w), body)
			}
			// What still decodes must be of a kind that the decider knows, or kindOf panics.
			if got, ok := decodeRequest(wire.NewReader(slices.Concat(w[:n], []byte{^w[n]}, w[n+1:])), new(sequencer).hasTaken); ok {
				kindOf(got.body)
			}
		}
	}
	for name, data := range map[string][]byte{"an unknown kind": {1, 1, 1, 0, 0, 0, 0, 0, 0x7f, 0}, "a bad body": {1, 1, 1, 0, 0, 0, 0, 0, kindOf(&pb.TxnRequest{}), 1, 0xff}} {
		if _, ok := decodeRequest(wire.NewReader(data), new(sequencer).hasTaken); ok {
			t.Errorf("%s decoded", name)
		}
	}
}

// A settled number that wrapped round would have the history drop all of that member's later writes.
func TestRequestThatSettlesPastItselfIsRefused(t *testing.T) {
	for behind, want := range []bool{true, false, false} {
		_, ok := decodeRequest(wire.NewReader([]byte{1, 1, 1, byte(behind), 0, 0, 0, 0, kindOf(&pb.TxnRequest{}), 0}), new(sequencer).hasTaken)
		expect(t, "accepted", ok, want)
	}
}
