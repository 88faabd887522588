package service

import (
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func newHashes(m *requesttest.Member) *Hashes { return NewHashes(newKV(m), m.Views, headersOf(m)) }

func TestAHashDependsOnTheLiveKeysAlone(t *testing.T) {
	// hashAfter takes each step as key=value, or as a key to delete.
	hashAfter := func(steps ...string) (sum uint32) {
		requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
			for _, step := range steps {
				if key, value, isPut := strings.Cut(step, "="); isPut {
					m.Put(key, value)
				} else {
					m.CommitTxn(mvcc.DeleteTxn(&pb.DeleteRangeRequest{Key: []byte(key)}))
				}
			}
			resp, err := newHashes(m).HashKV(t.Context(), &pb.HashKVRequest{})
			expect.Error(t, err, nil)
			sum = resp.Hash
		})
		return sum
	}
	expect.Equal(t, "the hash after another history", hashAfter("a=1", "a=2", "b=1", "b"), hashAfter("a=9", "a=2"))

	seen := map[uint32][]string{0: {"no hash at all"}}
	for _, steps := range [][]string{{}, {"a=bc"}, {"a=bd"}, {"ab=c"}, {"a=bc", "a=bc"}, {"x=", "x", "a=bc"}, {"a=bc", "b="}} {
		sum := hashAfter(steps...)
		if other, taken := seen[sum]; taken {
			t.Errorf("%q and %q have the same hash", steps, other)
		}
		seen[sum] = steps
	}
}

func TestHashKVReadsThePastWithoutAQuorumOrPermissionForTheKeys(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		hashes := newHashes(m)
		m.Put("k", "1")
		then, err := hashes.HashKV(t.Context(), &pb.HashKVRequest{})
		expect.Error(t, err, nil)
		m.Put("k", "2")
		m.Commit(journal.Compact{Revision: 2})
		m.EnableAuth()
		m.LoseQuorum()

		now, err := hashes.HashKV(m.Login("alice"), &pb.HashKVRequest{Revision: 2})
		expect.Error(t, err, nil)
		expectHeader(t, now.Header, 3)
		expect.Equal(t, "the hash", now.Hash, then.Hash)
		expect.Equal(t, "the hash's and the compaction's revisions", [2]int64{now.HashRevision, now.CompactRevision}, [2]int64{2, 2})
		expect.Error(t, errOf(hashes.HashKV(t.Context(), &pb.HashKVRequest{Revision: 1})), mvcc.ErrCompacted)
		expect.Error(t, errOf(hashes.HashKV(t.Context(), &pb.HashKVRequest{Revision: 4})), mvcc.ErrFutureRevision)
	})
}
