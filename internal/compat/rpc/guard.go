package rpc

import (
	"cmp"
	"context"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/compat"
	"github.com/hmetcd/hmetcd/internal/compat/ports"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
)

// relayedKey is metadata that a grpc-gateway in front of us adds. The connection's certificate is
// then that proxy's, and must not stand for the client.
const relayedKey = "grpcgateway-accept"

// guard decides whether a call may reach its handler, and attaches the caller's credentials to the
// call's context. It runs as the server's interceptors, so that no handler can forget it.
type guard struct {
	rules   ruleTable
	queue   *admissionQueue
	cluster Cluster
	auth    Auth
}

func (g *guard) interceptors() []grpc.ServerOption {
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(g.interceptUnary), grpc.ChainStreamInterceptor(g.interceptStream)}
}

func (g *guard) interceptUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if err := g.queue.enter(ctx, request.(proto.Message)); err != nil {
		return nil, toStatus(err)
	}
	defer g.queue.leave()
	ctx, err := g.authorize(ctx, g.rules.lookUp(info.FullMethod, request))
	if err != nil {
		return nil, err
	}
	return handler(ctx, request)
}

func (g *guard) interceptStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx, err := g.authorize(stream.Context(), g.rules.lookUp(info.FullMethod, nil))
	if err != nil {
		return err
	}
	return handler(service, guardedStream{stream, ctx})
}

// guardedStream is a stream whose context carries the caller's credentials.
type guardedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s guardedStream) Context() context.Context { return s.ctx }

// authorize refuses a call that its rule does not allow. Otherwise it returns a context with the
// caller's credentials, by which the member checks the keys that the request names. They are
// attached even if they are empty, because the member treats a call without them as its own and
// denies it nothing.
func (g *guard) authorize(ctx context.Context, r rule) (context.Context, error) {
	if r.paused != nil && g.cluster.Serving().Err() != nil {
		return nil, r.paused
	}
	if !r.learner && g.cluster.IsLearner() {
		return nil, rpctypes.ErrGRPCNotSupportedForLearner
	}
	ctx = request.WithCredentials(ctx, credentialsOf(ctx))
	if r.need != nil {
		if err := g.auth.Permit(ctx, r.need); err != nil {
			// etcd reports a fault in the metadata before a denial.
			return nil, cmp.Or(checkMetadata(ctx, g.cluster), toStatus(err))
		}
	}
	return ctx, nil
}

// credentialsOf returns what a call shows of its caller: a token if it has one, and otherwise a
// verified client certificate. It does not judge them.
func credentialsOf(ctx context.Context) auth.Credentials {
	for _, key := range []string{rpctypes.TokenFieldNameGRPC, rpctypes.TokenFieldNameSwagger} {
		if tokens := metadata.ValueFromIncomingContext(ctx, key); len(tokens) > 0 {
			return auth.Credentials{Token: strings.TrimPrefix(tokens[0], "Bearer "), HasToken: true}
		}
	}
	if p, ok := peer.FromContext(ctx); ok {
		if p.Addr != nil && p.Addr.Network() == ports.PipeNetwork {
			return auth.Credentials{HasCertificate: len(metadata.ValueFromIncomingContext(ctx, compat.CertifiedKey)) > 0}
		}
		conn, _ := p.AuthInfo.(ports.Connection)
		if chains := conn.State.VerifiedChains; len(chains) > 0 && len(metadata.ValueFromIncomingContext(ctx, relayedKey)) == 0 {
			return auth.Credentials{CommonName: chains[0][0].Subject.CommonName, HasCertificate: true}
		}
	}
	return auth.Credentials{}
}
