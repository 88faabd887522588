package etcdserver

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/etcdserver/backup"
	"github.com/hmetcd/hmetcd/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/multiregion"
	"github.com/hmetcd/hmetcd/mvcc"
)

func loneConfig(t *testing.T) Config {
	return Config{
		Name: "a", DataDir: t.TempDir(), Cluster: 1, Self: 1, InitialCluster: []datadir.Peer{{ID: 1, Name: "a"}},
		Heartbeat: 100 * time.Millisecond, ElectionTimeout: 5 * time.Second, SnapshotCount: 10_000, CatchUpEntries: 100,
		Placement: multiregion.Placement{SplitBytes: 1 << 20, MergeTimeout: time.Minute, RebuildDelay: time.Minute},
		Logger:    slog.New(slog.DiscardHandler),
	}
}

func TestACutOutlastsACompactionButNotAFullDisk(t *testing.T) {
	check := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx := t.Context()
	m, err := Start(ctx, loneConfig(t))
	check(m, err)
	defer func() { check(nil, m.Close()) }()
	<-m.Ready()
	write := func(compaction int64, keys ...string) {
		for _, key := range keys {
			check(m.KV().Put(ctx, &pb.PutRequest{Key: []byte(key)}))
		}
		check(m.KV().Compact(ctx, &pb.CompactionRequest{Revision: compaction, Physical: true}))
	}
	var got []string
	list := func(cut backup.Cut, _ string) error {
		return cut.Versions(ctx, func(kv *mvcc.KeyValue) error {
			got = append(got, fmt.Sprint(string(kv.Key), kv.Modified))
			return nil
		})
	}

	write(5, "c", "b", "a", "c", "b")
	check(nil, m.Backups().Save(ctx, func(cut backup.Cut, scratch string) error {
		write(9, "a", "b", "c")
		check(nil, m.Space().Defragment(ctx))
		return list(cut, scratch)
	}))
	if want := []string{"b3", "a4", "c5", "b6"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	for _, spares := range [][]int64{{1}, {1 << 30, 0}} {
		m.backups.spare = func() (spare int64) {
			spare, spares = spares[0], spares[1:]
			return spare
		}
		if err := m.Backups().Save(ctx, list); !errors.Is(err, errNoScratch) {
			t.Errorf("on a full disk: got error %v", err)
		}
	}
}
