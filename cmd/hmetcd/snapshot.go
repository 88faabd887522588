package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/compat/snapshot"
	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func snapshotCommand() *cobra.Command {
	return group("snapshot", "Restore and inspect snapshots", restoreCommand(), snapshotStatusCommand())
}

// addFileFlags adds the flags that all of etcdutl's commands have.
func addFileFlags(cmd *cobra.Command, lockTimeout *time.Duration) (format *string) {
	cmd.Flags().DurationVar(lockTimeout, "timeout", 10*time.Second, "how long to wait for a process that is writing the file; 0 waits for ever")
	return cmd.Flags().StringP("write-out", "w", "simple", "output `format` of snapshot status: simple, table, fields or json")
}

// restore holds the flags of snapshot restore.
type restore struct {
	// settings holds the flags that a member has too, by name. Package config parses them.
	settings           map[string]*string
	options            snapshot.Options
	bump               uint64
	skipHash, compacts bool
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "restore FILE", Short: "Make a member's data directory from a snapshot, etcd's or ours", Args: arguments("FILE")}
	r := restore{settings: map[string]*string{}}
	flags := cmd.Flags()
	flags.SortFlags = false
	for _, s := range []struct{ name, fallback, usage string }{
		{"name", "default", "this member's `name`"},
		{"data-dir", "", "`path` of the data directory to make (default \"<name>.etcd\")"},
		{"wal-dir", "", "`path` of a directory for the write-ahead log, apart from the data directory"},
		{"initial-cluster", "default=http://localhost:2380", "the new cluster's members, as `name=URL,...`"},
		{"initial-cluster-token", "etcd-cluster", "`text` that tells the new cluster from others with the same URLs"},
		{"initial-advertise-peer-urls", "http://localhost:2380", "`URLs` at which the others reach this member"},
	} {
		r.settings[s.name] = flags.String(s.name, s.fallback, s.usage)
	}
	flags.BoolVar(&r.skipHash, "skip-hash-check", false, "ignore the checksum, which a file copied from etcd's data directory lacks")
	flags.Uint64Var(&r.bump, "bump-revision", 0, "raise the revision by this `number`, past any that clients have seen")
	flags.BoolVar(&r.compacts, "mark-compacted", false, "compact at the raised revision, so that clients read anew; goes with --bump-revision")
	flags.Uint64("initial-memory-map-size", 0, "ignored; `bytes` that etcd would map of its database")
	addFileFlags(cmd, &r.options.LockTimeout)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if r.compacts != (r.bump > 0) {
			return usagef(cmd, "--bump-revision and --mark-compacted go together: give both or neither")
		}
		collectOften()
		err := r.run(untilSignal(), args[0])
		if errors.Is(err, context.Canceled) {
			return errors.New("interrupted; nothing was restored")
		}
		return err
	}
	return cmd
}

func (r *restore) run(ctx context.Context, path string) (err error) {
	given := map[string]string{}
	for name, text := range r.settings {
		given[name] = *text
	}
	c, err := config.Parse(given)
	if err != nil {
		return err
	}
	id, err := c.Bootstrap(ctx)
	if err != nil {
		return err
	}
	if err := datadir.CheckStage(c.DataDir, c.WALDir); err != nil {
		return err
	}

	bars := progress{out: os.Stderr, bytes: true}
	defer bars.stop()
	r.options.Progress = bars.show
	if r.skipHash {
		r.options.Checksum = snapshot.ChecksumIgnored
	}
	file, err := snapshot.Open(ctx, path, r.options)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, file.Close()) }()
	source, err := file.Source(ctx, r.bump)
	if err != nil {
		return err
	}
	if id, err = backup.Restore(ctx, source, backup.Target{DataDir: c.DataDir, WALDir: c.WALDir, Identity: id}); err != nil {
		return err
	}
	bars.stop()
	_, err = fmt.Fprintf(os.Stderr, "restored snapshot at revision %d to %s, for member %s of cluster %s\n",
		source.Contents().Revision, shellWord(c.DataDir), id.Node, raftimpl.NodeID(id.Cluster))
	return err
}
