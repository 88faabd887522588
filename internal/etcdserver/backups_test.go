package etcdserver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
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
	list := func(ctx context.Context, cut backup.Source, _ *backup.Scratch) error {
		return cut.Versions(ctx, func(kv *mvcc.KeyValue) error {
			got = append(got, fmt.Sprint(string(kv.Key), kv.Modified))
			return nil
		})
	}
	sendNothing := func(context.Context) error { return nil }

	write(5, "c", "b", "a", "c", "b")
	check(nil, m.Backups().Save(ctx, func(ctx context.Context, cut backup.Source, scratch *backup.Scratch) error {
		write(9, "a", "b", "c")
		check(nil, m.Space().Defragment(ctx))
		return list(ctx, cut, scratch)
	}, sendNothing))
	if want := []string{"b3", "a4", "c5", "b6"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	var room atomic.Int64
	m.backups.scratch.room = func(string) (int64, error) { return room.Load(), nil }
	size := m.access.journal.View().Size()
	room.Store(scratchMargin + size - 1)
	if err := m.Backups().Save(ctx, list, sendNothing); !errors.Is(err, errNoScratch) {
		t.Errorf("with less room than the keys take: got error %v", err)
	}
	room.Add(1)
	check(nil, m.Backups().Save(ctx, list, sendNothing))

	fillDisk := func(ctx context.Context) error {
		defer room.Store(room.Swap(scratchMargin - 1))
		<-ctx.Done()
		return ctx.Err()
	}
	if err := m.Backups().Save(ctx, func(ctx context.Context, _ backup.Source, _ *backup.Scratch) error { return fillDisk(ctx) }, sendNothing); !errors.Is(err, errNoScratch) {
		t.Errorf("on a disk that fills while the file is built: got error %v", err)
	}
	if err := m.Backups().Save(ctx, list, fillDisk); !errors.Is(err, errNoScratch) {
		t.Errorf("on a disk that fills while the file is sent: got error %v", err)
	}
}
