// Package rpc serves etcd's gRPC API. It checks requests, hands them to a member's services and
// translates their errors. It knows the member only through the interfaces in Member, and binds no
// address.
//
// A call passes these steps, in this order:
//
//  1. The guard (guard.go), an interceptor, queues the call if very many are in
//     progress, and applies its method's rule (rules.go).
//  2. The budgeter (responses.go), an interceptor, gives it a memory reservation
//     if its response can be large.
//  3. The handler (kv.go, watch.go and so on) has package check judge the request.
//  4. The dispatcher (dispatch.go) refuses the call or else runs the member's
//     method that the handler named, and turns its error into etcd's (errors.go).
package rpc

import (
	"context"
	"maps"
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

	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/compat/relay"
	"github.com/hmetcd/hmetcd/internal/etcdserver/watch"
)

const (
	// messageSlack is how far past --max-request-bytes gRPC may receive, as in etcd. A write that
	// is a little too large then gets etcd's error and not gRPC's.
	messageSlack = 512 << 10

	// streamWorkers is how many goroutines gRPC keeps for running calls, which saves growing a new
	// stack for each. A worker is busy while its call waits for consensus, so the count suits the
	// number of clients and not of cores. gRPC starts a goroutine for a call that finds no worker
	// free.
	streamWorkers = 512
	// The flow-control windows are fixed, which spares the pings that gRPC would send in order to
	// tune them.
	streamWindow     = 1 << 20
	connectionWindow = 16 << 20
	writeBuffer      = 64 << 10

	// gRPC cannot stop while a connection is in its handshake, so handshakeTimeout also bounds how
	// long a silent connection delays Shutdown.
	handshakeTimeout = 4 * time.Second
)

// Server is a member's client-facing gRPC server.
type Server struct {
	grpc       *grpc.Server
	guard      *guard
	budgeter   *budgeter
	dispatcher *dispatcher

	kv     *kvService
	lease  *leaseService
	watch  *watchService
	health *health.Server

	// endStreams ends dispatcher.running, and so the streams that never end by themselves.
	endStreams context.CancelCauseFunc
}

// NewServer returns a server with etcd's services, which must be shut down even
// if it never serves. Interceptors among the options run before the server's own.
func NewServer(m Member, c *config.Config, options ...grpc.ServerOption) *Server {
	running, endStreams := context.WithCancelCause(context.Background())
	d := &dispatcher{
		memberID: m.ID, cluster: m.Cluster, auth: m.Auth,
		maxRequestBytes: c.MaxRequestBytes, electionTimeout: c.ElectionTimeout, running: running,
	}
	s := &Server{
		guard:      &guard{rules: maps.Clone(etcdRules), queue: newAdmissionQueue(), cluster: m.Cluster, auth: m.Auth},
		budgeter:   &budgeter{budget: m.Budget, maxTxnOps: c.MaxTxnOps},
		dispatcher: d,
		kv:         &kvService{dispatcher: d, kv: m.KV, maxTxnOps: c.MaxTxnOps},
		lease:      &leaseService{dispatcher: d, leases: m.Leases},
		watch: &watchService{dispatcher: d, watches: m.Watches, options: watch.Options{
			FragmentBytes: MaxMessage(c), ProgressInterval: c.ProgressInterval,
			WatcherBytes: m.Budget.Watchers, Permit: m.Auth.Monitor, Translate: toStatus,
		}},
		health:     health.NewServer(),
		endStreams: endStreams,
	}
	s.grpc = grpc.NewServer(slices.Concat(serverOptions(c), options, s.guard.interceptors(), s.budgeter.interceptors())...)
	s.grpc.RegisterService(s.budgeter.kvDescription(), s.kv)
	pb.RegisterWatchServer(s.grpc, s.watch)
	pb.RegisterLeaseServer(s.grpc, s.lease)
	pb.RegisterClusterServer(s.grpc, &clusterService{dispatcher: d, membership: m.Membership})
	pb.RegisterMaintenanceServer(s.grpc, &maintenanceService{dispatcher: d, membership: m.Membership, hashes: m.Hashes, space: m.Space, backups: m.Backups})
	pb.RegisterAuthServer(s.grpc, &authService{dispatcher: d})
	healthpb.RegisterHealthServer(s.grpc, &healthService{Server: s.health, dispatcher: d})
	return s
}

// MaxMessage is the size in bytes of the largest request that the server receives.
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

// RegisterService adds a service, before Serve. While auth is on, a method that is not in etcdRules
// is denied to everyone.
func (s *Server) RegisterService(desc *grpc.ServiceDesc, impl any) {
	s.grpc.RegisterService(desc, impl)
}

// RegisterRootService adds a service that is not etcd's, before Serve. While
// auth is on, only users with the role root may call its methods.
func (s *Server) RegisterRootService(desc *grpc.ServiceDesc, impl any) {
	s.grpc.RegisterService(desc, impl)
	for _, method := range s.grpc.GetServiceInfo()[desc.ServiceName].Methods {
		s.guard.rules["/"+desc.ServiceName+"/"+method.Name] = forRoot
	}
}

// RunLongCall runs the body of an added service's handler, when that may take longer than a
// shutdown can wait. The body's context ends when the server shuts down or the member pauses. The
// errors that etcd's services have too become their statuses, and any other is returned as it is.
func (s *Server) RunLongCall(ctx context.Context, call func(context.Context) error) error {
	return s.dispatcher.endlessStream(ctx, call)
}

// Services lists the registered services and their methods.
func (s *Server) Services() map[string]grpc.ServiceInfo { return s.grpc.GetServiceInfo() }

// GatewayCalls returns the relay through which this server hands large
// responses to the JSON gateway.
func (s *Server) GatewayCalls() *relay.Calls { return &s.budgeter.gatewayCalls }

// Local returns handlers that another handler may call directly, as the Lock and
// Election services do. These calls pass no interceptor, so their contexts must
// derive from that of a call that did, which carries the client's credentials.
func (s *Server) Local() (pb.KVServer, pb.LeaseServer, pb.WatchServer) {
	localWatch := *s.watch
	localWatch.local = true
	return localKV{s.kv}, localLease{s.lease}, &localWatch
}

// Serve accepts clients on l until Shutdown, and closes l.
func (s *Server) Serve(l net.Listener) error { return s.grpc.Serve(l) }

// Shutdown refuses new calls, ends the endless streams with a code that sends clients to another
// member, and lets other calls finish until ctx ends. Once it returns, no call is using the member.
func (s *Server) Shutdown(ctx context.Context) {
	s.health.Shutdown()
	s.endStreams(rpctypes.ErrGRPCStopped)
	defer context.AfterFunc(ctx, s.grpc.Stop)()
	s.grpc.GracefulStop()
}
