package rpc

import (
	"context"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
)

func (f *fake) Monitor(context.Context, auth.Call) (auth.Permission, error) { return f, nil }
func (f *fake) Release(auth.Call)                                           {}

func TestClientv3IsSentBackUnlessNothingIsLeftForIt(t *testing.T) {
	denied, anonymous := rpctypes.ErrGRPCPermissionDenied, rpctypes.ErrGRPCUserEmpty
	wantStatus(t, denialForClientv3(denied, false), denied)
	wantStatus(t, denialForClientv3(denied, true), status.Error(codes.Unavailable, "etcdserver: permission denied"))
	wantStatus(t, denialForClientv3(anonymous, false), status.Error(codes.Unavailable, "etcdserver: user name is empty"))
}
