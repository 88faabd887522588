package etcdserver

import (
	"context"
	"errors"

	"github.com/hmetcd/hmetcd/etcdserver/backup"
)

// Backups takes cuts of the cluster.
type Backups struct{ member *Member }

// Save gives use a cut of the latest view, which needs no quorum, and a
// directory for temporary files. Both last until use returns.
func (b *Backups) Save(context.Context, func(cut backup.Cut, scratch string) error) error {
	return errors.ErrUnsupported
}
