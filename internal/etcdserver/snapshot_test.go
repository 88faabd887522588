package etcdserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/snapshotter"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

func TestASnapshotOutlastsACompactionButNotAFullDisk(t *testing.T) {
	check := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx := t.Context()
	var room atomic.Int64
	room.Store(1 << 40)
	c := loneConfig(t)
	c.measureScratch = func(string) (int64, error) { return room.Load(), nil }
	m, err := Start(ctx, c)
	check(m, err)
	defer func() { check(nil, m.Close()) }()
	<-m.Ready()
	write := func(compaction int64, keys ...string) {
		for _, key := range keys {
			check(m.KV.Put(ctx, &pb.PutRequest{Key: []byte(key)}))
		}
		check(m.KV.Compact(ctx, &pb.CompactionRequest{Revision: compaction, Physical: true}))
	}
	var got []string
	list := func(ctx context.Context, from backup.Source, _ *backup.Scratch) error {
		return from.Versions(ctx, func(kv *mvcc.KeyValue) error {
			got = append(got, fmt.Sprint(string(kv.Key), kv.Modified))
			return nil
		})
	}
	sendNothing := func(context.Context) error { return nil }

	write(5, "c", "b", "a", "c", "b")
	check(nil, m.Snapshotter.Save(ctx, func(ctx context.Context, from backup.Source, scratch *backup.Scratch) error {
		write(9, "a", "b", "c")
		check(nil, m.Disk.Defragment(ctx))
		return list(ctx, from, scratch)
	}, sendNothing))
	if want := []string{"b3", "a4", "c5", "b6"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	size := m.Path.Views.Latest().Size()
	room.Store(engine.MinRoom + size - 1)
	if err := m.Snapshotter.Save(ctx, list, sendNothing); !errors.Is(err, snapshotter.ErrNoRoom) {
		t.Errorf("with less room than the keys take: got error %v", err)
	}
	room.Add(1)
	check(nil, m.Snapshotter.Save(ctx, list, sendNothing))

	fillDisk := func(ctx context.Context) error {
		defer room.Store(room.Swap(engine.MinRoom - 1))
		<-ctx.Done()
		return ctx.Err()
	}
	if err := m.Snapshotter.Save(ctx, func(ctx context.Context, _ backup.Source, _ *backup.Scratch) error { return fillDisk(ctx) }, sendNothing); !errors.Is(err, snapshotter.ErrNoRoom) {
		t.Errorf("on a disk that fills while the file is built: got error %v", err)
	}
	if err := m.Snapshotter.Save(ctx, list, fillDisk); !errors.Is(err, snapshotter.ErrNoRoom) {
		t.Errorf("on a disk that fills while the file is sent: got error %v", err)
	}
}
