package coordination

import (
	"errors"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Clients log in again only if they know the error by its text.
func TestAWatchThatAuthRefusesEndsTheCallWithAuthsError(t *testing.T) {
	for refusal, code := range map[error]codes.Code{
		rpctypes.ErrGRPCInvalidAuthToken: codes.Unauthenticated,
		rpctypes.ErrGRPCUserEmpty:        codes.InvalidArgument,
		rpctypes.ErrGRPCAuthOldRevision:  codes.Unknown,
		rpctypes.ErrGRPCPermissionDenied: codes.Unknown,
	} {
		sent := status.Convert(asEtcd(cancellation(&pb.WatchResponse{Canceled: true, CancelReason: refusal.Error()})))
		if sent.Code() != code || !errors.Is(rpctypes.Error(sent.Err()), rpctypes.Error(refusal)) {
			t.Errorf("got %v for %v", sent, refusal)
		}
	}
}
