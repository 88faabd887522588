// Package rpc serves etcd's gRPC API and our own: it admits calls, checks
// requests, hands them to a member and translates the member's errors.
package rpc

import (
	"context"
	"math"
	"net"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"github.com/hmetcd/hmetcd/compat/regionpb"
	"github.com/hmetcd/hmetcd/internal/compat/config"
)

const (
	// messageSlack is how far past --max-request-bytes etcd lets gRPC receive,
	// so that a write a little too large gets etcd's error and not gRPC's.
	messageSlack = 512 << 10

	// A worker keeps its grown stack from call to call. It is busy while its
	// call waits for consensus, so the count follows clients, not cores. gRPC
	// starts a goroutine for a call that finds none free.
	streamWorkers = 512
	// Fixed windows spare the pings with which gRPC would tune them.
	streamWindow     = 1 << 20
	connectionWindow = 16 << 20
	writeBuffer      = 64 << 10

	// gRPC cannot stop while a connection has not finished its handshake, so
	// this also bounds how long a silent one delays Shutdown.
	handshakeTimeout = 4 * time.Second
)

// Server is a member's client-facing gRPC server.
type Server struct {
	grpc   *grpc.Server
	gate   *gate
	health *health.Server
	// endStreams ends the streams that would otherwise never end.
	endStreams context.CancelCauseFunc
}

// NewServer returns a server that must be shut down, even if it never serves.
// A service or method that is not registered here answers Unimplemented.
func NewServer(m Member, c *config.Config, options ...grpc.ServerOption) *Server {
	serving, endStreams := context.WithCancelCause(context.Background())
	g := &gate{member: m, config: c, serving: serving, turnstile: newTurnstile()}
	s := &Server{grpc: grpc.NewServer(slices.Concat(serverOptions(c), options, g.guards(), g.budgets())...), gate: g, health: health.NewServer(), endStreams: endStreams}
	s.grpc.RegisterService(g.kvDescription(), &kvService{gate: g})
	pb.RegisterWatchServer(s.grpc, &watchService{gate: g})
	pb.RegisterLeaseServer(s.grpc, &leaseService{gate: g})
	pb.RegisterClusterServer(s.grpc, &clusterService{gate: g})
	pb.RegisterMaintenanceServer(s.grpc, &maintenanceService{gate: g})
	pb.RegisterAuthServer(s.grpc, &authService{gate: g})
	regionpb.RegisterRegionsServer(s.grpc, &regionService{gate: g})
	healthpb.RegisterHealthServer(s.grpc, &healthService{Server: s.health, gate: g})
	return s
}

// MaxMessage is the size of the largest request that the server receives.
func MaxMessage(c *config.Config) int { return c.MaxRequestBytes + messageSlack }

func serverOptions(c *config.Config) []grpc.ServerOption {
	options := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(MaxMessage(c)),
		grpc.ForceServerCodecV2(Codec()),
		grpc.MaxConcurrentStreams(c.MaxConcurrentStreams),
		grpc.MaxSendMsgSize(math.MaxInt32),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.WriteBufferSize(writeBuffer),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.WaitForHandlers(true),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: c.KeepaliveMinTime}),
	}
	if c.KeepaliveInterval > 0 && c.KeepaliveTimeout > 0 {
		options = append(options, grpc.KeepaliveParams(keepalive.ServerParameters{Time: c.KeepaliveInterval, Timeout: c.KeepaliveTimeout}))
	}
	return options
}

// RegisterService adds a service, before Serve. While auth is on, its methods need rules.
func (s *Server) RegisterService(desc *grpc.ServiceDesc, impl any) {
	s.grpc.RegisterService(desc, impl)
}

// Serve accepts clients on l until Shutdown, and closes l.
func (s *Server) Serve(l net.Listener) error { return s.grpc.Serve(l) }

// Shutdown refuses new calls, ends open-ended streams with a code that sends
// clients to another member, and lets other calls finish until ctx ends. Once
// it returns, nothing is using the member.
func (s *Server) Shutdown(ctx context.Context) {
	s.health.Shutdown()
	s.endStreams(rpctypes.ErrGRPCStopped)
	defer context.AfterFunc(ctx, s.grpc.Stop)()
	s.grpc.GracefulStop()
}
