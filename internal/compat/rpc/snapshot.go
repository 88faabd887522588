package rpc

import (
	"cmp"
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/compat"
	"github.com/hmetcd/hmetcd/internal/compat/snapshot"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
)

// Snapshot writes the whole file before it sends any, so a slow client holds back no compaction.
func (s *maintenanceService) Snapshot(_ *pb.SnapshotRequest, stream pb.Maintenance_SnapshotServer) error {
	return s.monitoredStream(stream.Context(), nil, auth.Rights.Root, func(ctx context.Context) error {
		var draft *snapshot.Draft
		build := func(ctx context.Context, cut backup.Source, scratch *backup.Scratch) (err error) {
			draft, err = snapshot.Build(ctx, cut, scratch)
			return err
		}
		return s.backups.Save(ctx, build, func(ctx context.Context) error {
			// A client that has stopped reading must not keep room that the member needs.
			defer context.AfterFunc(ctx, func() { _ = draft.Close() })()
			err := draft.Send(func(chunk []byte, remaining int64) error {
				return stream.Send(&pb.SnapshotResponse{Blob: chunk, RemainingBytes: uint64(remaining), Version: compat.StorageVersion})
			})
			return cmp.Or(err, draft.Close())
		})
	})
}
