package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/compat/snapshot"
	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
)

// importLockTimeout is short, because whatever holds the database's lock is a running etcd, which
// will not let go.
const importLockTimeout = time.Second

// importEtcdDirectory converts a data directory that etcdutl snapshot restore has just made into
// one of ours. It does nothing if the directory has no files of etcd's. As in etcd, the cluster's
// members are those that etcdutl was given.
func importEtcdDirectory(ctx context.Context, c *config.Config, log *slog.Logger) (err error) {
	found, err := datadir.FindEtcdFiles(c.DataDir, c.WALDir)
	if found == nil {
		return err
	}
	id, err := snapshot.RestoredIdentity(found.Log)
	if errors.Is(err, snapshot.ErrNotFresh) {
		return fmt.Errorf("data directory %q was written by etcd, and is not fresh from etcdutl snapshot restore; to move it, "+
			"run `etcdctl snapshot save snapshot.db` against etcd, and then `hmetcd snapshot restore snapshot.db --data-dir NEW-DIRECTORY`", c.DataDir)
	}
	if err != nil {
		return err
	}

	log.Info("importing a directory that etcdutl restored", "data-dir", c.DataDir)
	file, err := snapshot.Open(ctx, found.Database, snapshot.Options{Checksum: snapshot.ChecksumIgnored, LockTimeout: importLockTimeout})
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, file.Close()) }()
	source, err := file.Source(ctx, 0)
	if err != nil {
		return err
	}
	if _, err := backup.Restore(ctx, source, backup.Target{DataDir: c.DataDir, WALDir: c.WALDir, Identity: id, FromEtcd: true, Logger: log}); err != nil {
		return fmt.Errorf("importing etcd's files: %w", err)
	}
	log.Info("imported etcd's files", "revision", source.Contents().Revision, "original", found.Original)
	return nil
}
