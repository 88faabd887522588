package etcdserver

import (
	"context"
	"errors"
)

// forceNewCluster makes the data directory that of a cluster of one.
func forceNewCluster(context.Context, Config) error { return errors.ErrUnsupported }
