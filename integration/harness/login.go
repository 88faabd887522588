package harness

import (
	"context"
	"errors"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// LogIn makes the cluster's commands and every member's Stubs act as a user. Auth must be enabled.
func (c *Cluster) LogIn(user, password string) {
	c.t.Helper()
	c.commandFlags = append(c.commandFlags, "--user="+user+":"+password)
	for _, m := range c.Members {
		l := &login{auth: pb.NewAuthClient(m.Conn), request: &pb.AuthenticateRequest{Name: user, Password: password}}
		m.Stubs = Dial(c.t, m.ClientAddress, grpc.WithUnaryInterceptor(l.call), grpc.WithStreamInterceptor(l.stream))
	}
}

// login keeps a token for one member, and gets another when that has ceased to hold, as after a restart.
type login struct {
	auth    pb.AuthClient
	request *pb.AuthenticateRequest
	token   atomic.Pointer[string]
}

func (l *login) renew(ctx context.Context) (context.Context, error) {
	granted, err := l.auth.Authenticate(ctx, l.request)
	if err != nil {
		return nil, err
	}
	l.token.Store(&granted.Token)
	return withToken(ctx, granted.Token), nil
}

func withToken(ctx context.Context, token string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, token)
}

// call sends a request again only if it was refused for its token, and so had no effect.
func (l *login) call(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if token := l.token.Load(); token != nil {
		err := invoke(withToken(ctx, *token), method, request, response, conn, options...)
		if !errors.Is(err, rpctypes.ErrGRPCInvalidAuthToken) && !errors.Is(err, rpctypes.ErrGRPCAuthOldRevision) {
			return err
		}
	}
	ctx, err := l.renew(ctx)
	if err != nil {
		return err
	}
	return invoke(ctx, method, request, response, conn, options...)
}

func (l *login) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	ctx, err := l.renew(ctx)
	if err != nil {
		return nil, err
	}
	return open(ctx, desc, conn, method, options...)
}
