package etcdserver

import (
	"errors"

	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// The errors of a member's services, besides mvcc's and those of a context.
// After ErrTimeout and ErrStopped a write may still take effect.
var (
	ErrTimeout = forwarder.ErrTimeout
	ErrStopped = errors.New("the member is stopping")

	ErrPaused           = multiregion.ErrPaused
	ErrDamaged          = mvcc.ErrDamaged
	ErrLeaseExists      = journal.ErrLeaseExists
	ErrLeaseTTLTooLarge = journal.ErrLeaseTTLTooLarge
	ErrNoSpace          = journal.ErrNoSpace
	ErrCorrupt          = journal.ErrCorrupt
	ErrTooManyRequests  = journal.ErrTooManyRequests
	ErrTooLarge         = journal.ErrTooLarge
	ErrRetryTooOld      = journal.ErrRetryTooOld
	ErrRetryFromFuture  = journal.ErrRetryFromFuture
	ErrRetryDiffers     = journal.ErrRetryDiffers
)
