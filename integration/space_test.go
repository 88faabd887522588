package integration

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const noSpace = "etcdserver: mvcc: database space exceeded"

func awaitDiskUse(t *testing.T, m *harness.Member, limit int64) {
	t.Helper()
	harness.Eventually(t, "space to come back on "+m.Name, func() error {
		if use := harness.DiskUse(t, m.Dir); use > limit {
			return fmt.Errorf("it takes %d KiB, and should take %d KiB", use>>10, limit>>10)
		}
		return nil
	})
}

// putBulk puts up to so many values of 256 KiB under a prefix.
func putBulk(t *testing.T, m *harness.Member, prefix string, values int) error {
	value := make([]byte, 256<<10)
	for i := range values {
		_, _ = rand.Read(value)
		if _, err := m.Put(harness.Context(t), &pb.PutRequest{Key: fmt.Appendf(nil, "%s%05d", prefix, i), Value: value}); err != nil {
			return err
		}
	}
	return nil
}

// deleteAndCompact is etcd's runbook, in which the deletion is the very revision that is compacted.
func deleteAndCompact(ctl *etcdctl, prefix string) (revision int64) {
	ctl.t.Helper()
	ctl.wantMatch("del --prefix "+prefix, `^\d+\n$`)
	revision = revisionOf(ctl.t, ctl.cluster.Members[0])
	ctl.want(fmt.Sprint("compact ", revision), fmt.Sprintf("compacted revision %d\n", revision))
	return revision
}

func TestDefragmentFreesAMemberAndAStoreFollows(t *testing.T) {
	c := start(t, 1, "--region-replicas=2")
	m, store, ctl := c.Members[0], c.StartStore("s"), &etcdctl{t: t, cluster: c}
	c.AwaitRegions("a replica on the store", func(regions []harness.Region) error {
		if len(regions[0].Replicas) < 2 {
			return fmt.Errorf("the replicas are %v", regions[0].Replicas)
		}
		return nil
	})
	harness.Check(t, "putting", putBulk(t, m, "bulk/", 96))
	ctl.want("put kept value", "OK\n")
	deleted := deleteAndCompact(ctl, "bulk/")
	ctl.wantMatch("defrag", "^Finished defragmenting etcd member")
	for _, node := range []*harness.Member{m, store} {
		harness.Eventually(t, "the tables of "+node.Name+" to shrink", func() error {
			if use := harness.DiskUse(t, node.StoreFolder()); use > 2<<20 {
				return fmt.Errorf("they take %d KiB", use>>10)
			}
			return nil
		})
	}
	awaitDiskUse(t, store, 4<<20)
	ctl.want("get kept", "kept\nvalue\n")

	// The deletions at the compaction point are still events. What they deleted is gone.
	watch := &pb.WatchCreateRequest{Key: zero, RangeEnd: zero, StartRevision: deleted}
	wantEqual(t, "deletions", len(eventsThrough(t, openWatch(t, m, watch), deleted)), 96)
	watch.PrevKv = true
	events := eventsThrough(t, openWatch(t, m, watch), deleted)
	wantEqual(t, "deletions, with previous values asked for", len(events), 96)
	for _, e := range events {
		wantEqual(t, "whether a deletion has its previous value", e.PrevKv != nil, false)
	}
}

func TestRecoveryFromTheQuota(t *testing.T) {
	c := start(t, 1, "--quota-backend-bytes=2000000")
	m, ctl := c.Members[0], &etcdctl{t: t, cluster: c}
	wantError(t, "filling the quota", putBulk(t, m, "bulk/", 8), rpctypes.ErrGRPCNoSpace)
	ctl.wantMatch("alarm list", `^memberID:\d+ +alarm:NOSPACE\s*$`)
	ctl.wantFailure("put a b", noSpace)
	ctl.wantFailure("lease grant 60", "failed to grant lease ("+noSpace+")")
	deleteAndCompact(ctl, "bulk/")
	ctl.wantFailure("put a b", noSpace)
	ctl.wantMatch("alarm disarm", "alarm:NOSPACE")
	harness.Check(t, "putting after the recovery", putBulk(t, m, "bulk/", 7))
	ctl.want("alarm list", "")
}

func TestPeriodicCompaction(t *testing.T) {
	c := start(t, 1, "--auto-compaction-mode=periodic", "--auto-compaction-retention=1s")
	m, ctl := c.Members[0], &etcdctl{t: t, cluster: c}
	old := put(t, m, "key", "old")
	replaced := time.Now()
	put(t, m, "key", "new")
	harness.Eventually(t, "a compaction", func() error {
		if _, err := m.Range(harness.Context(t), &pb.RangeRequest{Key: zero, Revision: old}); err == nil {
			return fmt.Errorf("revision %d can still be read", old)
		}
		return nil
	})
	if kept := time.Since(replaced); kept < time.Second {
		t.Errorf("the old value was kept for %v only", kept)
	}
	ctl.wantFailure(fmt.Sprint("get key --rev ", old), "etcdserver: mvcc: required revision has been compacted")
	ctl.want("get key", "key\nnew\n")
}

func TestWALDirectory(t *testing.T) {
	wal := filepath.Join(t.TempDir(), "logs")
	c := start(t, 1, "--wal-dir="+wal)
	m, ctl := c.Members[0], &etcdctl{t: t, cluster: c}
	ctl.want("put key value", "OK\n")
	m.Kill()
	if files := fmt.Sprint(listing(t, m.Dir)); strings.Contains(files, ".wal") {
		t.Errorf("the data directory holds a log: %s", files)
	}
	wantRefusalWith(t, m, "--wal-dir", "", "keeps its WAL elsewhere", wal)
	wantRefusalWith(t, m, "--wal-dir", t.TempDir(), "does not hold the WAL", wal)
	wantRefusalWith(t, m, "--data-dir", t.TempDir(), `holds the WAL of "m0"`)
	m.Restart()
	ctl.want("get key", "key\nvalue\n")
}
