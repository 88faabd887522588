package backup

import (
	"context"
	"errors"

	"github.com/hmetcd/hmetcd/etcdserver/datadir"
)

// Target is the data directory that a restore makes.
type Target struct {
	DataDir, WALDir string
	// Identity names the member and the founders of the new cluster.
	Identity datadir.Identity
	// FromEtcd says that DataDir holds etcd's member folder, which is kept under another name.
	FromEtcd bool
}

// Restore makes a member's data directory from a cut.
func Restore(context.Context, Cut, Target) error { return errors.ErrUnsupported }
