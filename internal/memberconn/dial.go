package memberconn

import (
	"context"
	"crypto/tls"
	"errors"
	"math"
	"net"
	"net/url"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/hmetcd/hmetcd/internal/compat/config"
)

// dial returns a connection to one URL, which is not opened until its first call.
func dial(u *url.URL, secure *tls.Config, l *login) (*grpc.ClientConn, error) {
	transport := insecure.NewCredentials()
	if config.Secure(u) {
		transport = credentials.NewTLS(secure)
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithUnaryInterceptor(l.call),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	}
	network, address := config.Address(u)
	if network == "tcp" {
		return grpc.NewClient("passthrough:///"+address, options...)
	}
	return grpc.NewClient("passthrough:///localhost", append(options,
		grpc.WithAuthority(config.ServerName(u)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		}))...)
}

// login is an interceptor that gets a token before a connection's first call, and sends it with
// every call. It needs no lock, because the first call is the probe, which ends before any other
// begins.
type login struct {
	as    config.Client
	done  bool
	token string
}

func (l *login) call(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if name, password := l.as.Login(); name != "" && !l.done {
		var granted pb.AuthenticateResponse
		err := invoke(ctx, pb.Auth_Authenticate_FullMethodName, &pb.AuthenticateRequest{Name: name, Password: password}, &granted, conn, options...)
		if err != nil && !errors.Is(rpctypes.Error(err), rpctypes.ErrAuthNotEnabled) {
			return err
		}
		l.done = true
		l.token = granted.Token
	}
	if l.token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, l.token)
	}
	return invoke(ctx, method, request, reply, conn, options...)
}
