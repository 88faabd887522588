package mvcc

import (
	"bytes"
	"math/rand/v2"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/expect"
)

func readSetOfPuts(keys ...[]byte) ReadSet {
	txn := &pb.TxnRequest{}
	for _, key := range keys {
		txn.Success = append(txn.Success, PutTxn(&pb.PutRequest{Key: key}).Success...)
	}
	return ReadSetOf(txn)
}

func TestRecentKeysHaveTheLatestVersionOrNothing(t *testing.T) {
	spared := 0
	eachSeed(t, 20, func(t *testing.T, r *rand.Rand) {
		h := randomHistory(r, 60)
		var recent RecentKeys
		// What was fetched is checked at the end, after its slots have been used again.
		var got, want [][]KeyValue
		// The decider starts with its term, when keys exist already.
		for rev := between(r, 2, 20); rev <= h.head(); rev++ {
			for _, w := range h.during(rev-1, rev) {
				recent.Note(&w)
				_, ok := recent.Fetch(readSetOfPuts(w.Key))
				expect.Equal(t, "the key that was written last is remembered", ok, true)
			}
			for range 10 {
				set := readSetOfPuts(randomKey(r), randomKey(r))
				if fetched, ok := recent.Fetch(set); ok {
					var kvs []KeyValue
					for _, s := range set {
						kvs = append(kvs, h.at[rev].within(s.Span)...)
					}
					got, want = append(got, fetched.kvs), append(want, sizesOnly(kvs))
				}
			}
		}
		same(t, "fetched", got, want)
		spared += len(got)
	})
	expect.Equal(t, "many fetches were spared", spared > 1000, true)
}

func TestRecentKeysDeclineWhatTheyCannotKnow(t *testing.T) {
	key, long := []byte("k"), bytes.Repeat([]byte("k"), maxRecentKeyBytes+1)
	var recent RecentKeys
	recent.Note(new(keyspace{}.put(key, []byte("v"), 0, 2)))
	recent.Note(new(keyspace{}.put(long, []byte("v"), 0, 3)))
	for name, set := range map[string]ReadSet{
		"another key":            readSetOfPuts(key, []byte("other")),
		"a long key":             readSetOfPuts(long),
		"a range":                ReadSetOf(DeleteTxn(&pb.DeleteRangeRequest{Key: key, RangeEnd: []byte("l")})),
		"a put of the old value": ReadSetOf(PutTxn(&pb.PutRequest{Key: key, IgnoreValue: true})),
		"a compare of the value": ReadSetOf(&pb.TxnRequest{Compare: []*pb.Compare{{Key: key, Target: pb.Compare_VALUE}}, Success: PutTxn(&pb.PutRequest{Key: key}).Success}),
	} {
		_, ok := recent.Fetch(set)
		expect.Equal(t, name, ok, false)
	}
}

func TestRecentKeysAreBounded(t *testing.T) {
	var recent RecentKeys
	for n := range 5 * maxRecentKeys {
		recent.Note(&Write{KeyValue: KeyValue{Key: numberedKey(n), Version: 1}})
	}
	expect.Equal(t, "slots", len(recent.slots), maxRecentKeys)
}
