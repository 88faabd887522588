package rpc

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/service"
	"github.com/hmetcd/hmetcd/internal/multiregion/pause"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// statuses gives the gRPC status for each of the member's errors. Clients know etcd's errors by
// their exact text, so any text that wraps an error is dropped.
var statuses = []struct{ cause, status error }{
	{mvcc.ErrCompacted, rpctypes.ErrGRPCCompacted},
	{mvcc.ErrFutureRevision, rpctypes.ErrGRPCFutureRev},
	{mvcc.ErrKeyNotFound, rpctypes.ErrGRPCKeyNotFound},
	{mvcc.ErrLeaseNotFound, rpctypes.ErrGRPCLeaseNotFound},
	{journal.ErrLeaseExists, rpctypes.ErrGRPCLeaseExist},
	{journal.ErrLeaseTTLTooLarge, rpctypes.ErrGRPCLeaseTTLTooLarge},
	{journal.ErrNoSpace, rpctypes.ErrGRPCNoSpace},
	{journal.ErrCorrupt, rpctypes.ErrGRPCCorrupt},
	{mvcc.ErrDamaged, rpctypes.ErrGRPCCorrupt},
	{journal.ErrTooManyRequests, rpctypes.ErrGRPCRequestTooManyRequests},
	{admission.ErrBusy, rpctypes.ErrGRPCRequestTooManyRequests},
	// This text begins like gRPC's own refusal, which etcd's clients get for a response over 2 GiB.
	{admission.ErrTooLarge, status.Error(codes.ResourceExhausted,
		"grpc: trying to send message larger than max (a quarter of the member's memory); read in pages, or give the member more")},
	{journal.ErrTooLarge, rpctypes.ErrGRPCRequestTooLarge},
	{request.ErrTimeout, rpctypes.ErrGRPCTimeout},
	{request.ErrStopped, rpctypes.ErrGRPCStopped},
	{pause.ErrPaused, status.Error(codes.Unavailable, "hmetcd: "+pause.ErrPaused.Error())},
	{journal.ErrMemberNotFound, rpctypes.ErrGRPCMemberNotFound},
	{journal.ErrPeerURLExists, rpctypes.ErrGRPCPeerURLExist},
	{journal.ErrTooManyLearners, rpctypes.ErrGRPCTooManyLearners},
	{journal.ErrNotLearner, rpctypes.ErrGRPCMemberNotLearner},
	{journal.ErrLearnerNotReady, rpctypes.ErrGRPCLearnerNotReady},
	// etcd sends this one with the code Unknown.
	{journal.ErrNotEnoughStarted, rpctypes.ErrMemberNotEnoughStarted},
	{service.ErrUnhealthy, rpctypes.ErrGRPCUnhealthy},
	{service.ErrNotLeader, rpctypes.ErrGRPCNotLeader},
	{service.ErrBadTransferee, rpctypes.ErrGRPCBadLeaderTransferee},
	{auth.ErrNoUser, rpctypes.ErrGRPCUserEmpty},
	{auth.ErrInvalidToken, rpctypes.ErrGRPCInvalidAuthToken},
	{auth.ErrOldToken, rpctypes.ErrGRPCAuthOldRevision},
	{auth.ErrPermissionDenied, rpctypes.ErrGRPCPermissionDenied},
	{auth.ErrNotEnabled, rpctypes.ErrGRPCAuthNotEnabled},
	{auth.ErrLoginFailed, rpctypes.ErrGRPCAuthFailed},
	{auth.ErrNoPassword, status.Error(codes.Unknown, "auth: authentication failed, password was given for no password user")},
	{auth.ErrCannotSign, status.Error(codes.Unknown, "auth: token signing attempted with verify-only key")},
	{auth.ErrNoRootUser, rpctypes.ErrGRPCRootUserNotExist},
	{auth.ErrNoRootRole, rpctypes.ErrGRPCRootRoleNotExist},
	{auth.ErrUserExists, rpctypes.ErrGRPCUserAlreadyExist},
	{auth.ErrUserNotFound, rpctypes.ErrGRPCUserNotFound},
	{auth.ErrNoRole, rpctypes.ErrGRPCRoleEmpty},
	{auth.ErrRoleExists, rpctypes.ErrGRPCRoleAlreadyExist},
	{auth.ErrRoleNotFound, rpctypes.ErrGRPCRoleNotFound},
	{auth.ErrRoleNotGranted, rpctypes.ErrGRPCRoleNotGranted},
	{auth.ErrNoPermission, rpctypes.ErrGRPCPermissionNotGiven},
	{auth.ErrPermissionNotGranted, rpctypes.ErrGRPCPermissionNotGranted},
	{auth.ErrInvalidChange, rpctypes.ErrGRPCInvalidAuthMgmt},
	{journal.ErrRetryTooOld, status.Error(codes.FailedPrecondition,
		"hmetcd: the request ID is older than the request history; read the keys to learn whether the write took effect")},
	{journal.ErrRetryFromFuture, status.Error(codes.InvalidArgument,
		"hmetcd: the request ID's creation time is in the future; check the client's clock")},
	{journal.ErrRetryDiffers, status.Error(codes.InvalidArgument,
		"hmetcd: the request ID was used for a different request; give each write its own")},
	{context.Canceled, status.FromContextError(context.Canceled).Err()},
	{context.DeadlineExceeded, status.FromContextError(context.DeadlineExceeded).Err()},
}

// errTryElsewhere refuses a write that has not begun. clientv3 sends a write to another member only
// if the error has the text of one of its own failures to connect, so this borrows such a text.
var errTryElsewhere = status.Error(codes.Unavailable, "there is no connection available")

// toStatus translates an error by the table of statuses, and returns any other as it is. gRPC sends
// a status as itself, and anything else with the code Unknown.
func toStatus(err error) error {
	if err == nil {
		return nil
	}
	for _, s := range statuses {
		if errors.Is(err, s.cause) {
			return s.status
		}
	}
	return err
}
