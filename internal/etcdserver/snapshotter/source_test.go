package snapshotter

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// version is a write of one key, as a snapshot lists it. A deletion has no value.
type version struct {
	revision   mvcc.Revision
	key, value string
}

// versions takes a snapshot, and runs meanwhile after its revision has been fixed.
func (r *rig) versions(meanwhile func()) (all []version, err error) {
	err = r.save(r.t.Context(), func(ctx context.Context, from backup.Source) error {
		meanwhile()
		return from.Versions(ctx, func(kv *mvcc.KeyValue) error {
			all = append(all, version{kv.Modified, string(kv.Key), string(expect.Must(kv.Value.Bytes()))})
			return nil
		})
	})
	return all, err
}

func TestASnapshotListsWhatACompactionLeavesInOrderOfRevision(t *testing.T) {
	for seed := range uint64(40) {
		requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
			random := rand.New(rand.NewPCG(seed, 0))
			var history []version
			live := map[string]bool{}
			for i := range random.IntN(100) {
				v := version{revision: mvcc.Revision(i + 2), key: fmt.Sprint(random.IntN(12))}
				if live[v.key] && random.IntN(3) == 0 {
					m.CommitTxn(mvcc.DeleteTxn(&pb.DeleteRangeRequest{Key: []byte(v.key)}))
				} else {
					v.value = fmt.Sprint(i)
					m.Put(v.key, v.value)
				}
				live[v.key] = v.value != ""
				history = append(history, v)
			}
			compacted := mvcc.NeverCompacted
			if seed%4 != 0 {
				compacted = mvcc.Revision(1 + random.IntN(len(history)+1))
				m.Commit(journal.Compact{Revision: compacted})
			}
			want := slices.DeleteFunc(slices.Clone(history), func(v version) bool {
				replaces := func(later version) bool {
					return later.key == v.key && v.revision < later.revision && later.revision <= compacted
				}
				return v.revision < compacted && (v.value == "" || slices.ContainsFunc(history, replaces))
			})

			r := newRig(t, m)
			if seed%3 == 0 {
				r.config.LocalKeysOf = func(*journal.View) mvcc.Reader { return requesttest.FailingReader{Err: multiregion.ErrUnavailable} }
			}
			got, err := r.versions(func() {
				m.Put("0", "too late")
				m.Commit(journal.Compact{Revision: m.Views.Latest().Revision})
			})
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("seed %d, compacted at %d: got %v and the error %v, want %v", seed, compacted, got, err, want)
			}
		})
	}
}

func TestNoVersionIsLostBetweenPagesWhileReplicasComeAndGo(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		value := strings.Repeat("v", pageBytes/2)
		var want []version
		for i, key := range []string{"f", "e", "d", "c", "b", "a"} {
			m.Put(key, value)
			want = append(want, version{mvcc.Revision(i + 2), key, value})
		}
		m.Commit(journal.Compact{Revision: 5})
		reads := 0
		m.ReadFault = func() error {
			reads++
			if reads%3 == 2 {
				return multiregion.ErrUnavailable
			}
			return nil
		}
		got, err := newRig(t, m).versions(func() {})
		expect.Error(t, err, nil)
		expect.Equal(t, "all versions are there", slices.Equal(got, want), true)
	})
}

// The clock stands still here, so only the check after each scratchStep can notice.
func TestASnapshotChecksItsRoomAsItWrites(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Put("a", strings.Repeat("v", scratchStep))
		m.Put("b", "v")
		r := newRig(t, m)
		got, err := r.versions(func() { r.room.Store(scratchMargin - 1) })
		expect.Error(t, err, ErrNoRoom)
		expect.Equal(t, "versions written", len(got), 1)
	})
}
