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

// Snapshot sends a backup in etcd's format. It writes the whole file before it sends any of it, so
// a slow client holds back no compaction.
func (s *maintenanceService) Snapshot(_ *pb.SnapshotRequest, stream pb.Maintenance_SnapshotServer) error {
	return s.monitoredStream(stream.Context(), nil, auth.Rights.Root, func(ctx context.Context) error {
		var file *snapshot.TempFile
		build := func(ctx context.Context, source backup.Source, scratch *backup.Scratch) (err error) {
			file, err = snapshot.Build(ctx, source, scratch)
			return err
		}
		return s.backups.Save(ctx, build, func(ctx context.Context) error {
			// The member ends ctx if it needs the disk space. The file must then be freed even if
			// Send is blocked on a client that has stopped reading.
			defer context.AfterFunc(ctx, func() { _ = file.Close() })()
			err := file.Send(func(chunk []byte, remaining int64) error {
				return stream.Send(&pb.SnapshotResponse{Blob: chunk, RemainingBytes: uint64(remaining), Version: compat.StorageVersion})
			})
			return cmp.Or(err, file.Close())
		})
	})
}
