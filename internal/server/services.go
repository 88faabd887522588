package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/compat/coordination"
	"github.com/hmetcd/hmetcd/internal/compat/metrics"
	"github.com/hmetcd/hmetcd/internal/compat/ports"
	"github.com/hmetcd/hmetcd/internal/compat/rpc"
	"github.com/hmetcd/hmetcd/internal/compat/web"
	"github.com/hmetcd/hmetcd/internal/etcdserver"
	"github.com/hmetcd/hmetcd/internal/regionservice"
	"github.com/hmetcd/hmetcd/internal/statuspage"
)

const pipeBytes = 256 << 10

// services is the gRPC and HTTP servers through which a member serves clients.
type services struct {
	ports               *ports.Ports
	api                 *rpc.Server
	clients, monitoring *web.Server
	// The JSON gateway calls api through this connection, over a pipe in memory. The gRPC server
	// recognises the pipe, and passes large responses around it (see package relay).
	pipe    *bufconn.Listener
	gateway *grpc.ClientConn

	accepting sync.WaitGroup
	// failed yields the first error that ended a listener.
	failed chan error
}

// startServices builds the servers, but serves only the metrics URLs, whose probes must be answered
// even without a quorum. serveClients starts the rest.
func startServices(m *etcdserver.Member, p *ports.Ports, limits admission.Limits, c *config.Config, log *slog.Logger) (_ *services, err error) {
	s := &services{ports: p, pipe: bufconn.Listen(pipeBytes), failed: make(chan error, 1)}
	s.gateway, err = grpc.NewClient("passthrough:///gateway", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return s.pipe.DialContext(ctx) }))
	if err != nil {
		return nil, fmt.Errorf("connecting the gateway: %w", err)
	}
	meters := metrics.New(m, c.ExtensiveMetrics)
	budget := admission.New(limits)
	arriving := ports.ArrivalLimits{Wait: limits.Requests, Drop: limits.Response, Message: int64(rpc.MaxMessage(c))}
	s.api = rpc.NewServer(rpcMember(m, budget), c, append(meters.ServerOptions(rpc.Codec()), ports.Credentials(arriving))...)
	kv, lease, watch := s.api.Local()
	coordination.Register(s.api, coordination.API{KV: kv, Lease: lease, Watch: watch})
	regionservice.Register(s.api, m.Admin)
	meters.Expect(s.api.Services())

	site := &web.Site{Config: c, Log: log, Member: m.Health, API: s.gateway, Relay: s.api.GatewayCalls(), Budget: budget, Metrics: meters}
	if c.EnableUI {
		site.Extra = map[string]http.Handler{statuspage.Prefix: statuspage.Handler(m)}
	}
	s.clients = site.Clients()
	s.monitoring = site.Monitoring()
	s.accept(s.monitoring.Serve, p.Metrics...)
	return s, nil
}

// rpcMember gathers the member's services that stand behind etcd's gRPC API.
func rpcMember(m *etcdserver.Member, budget *admission.Budget) rpc.Member {
	return rpc.Member{
		ID:         uint64(m.Cluster.Self()),
		KV:         m.KV,
		Leases:     m.Leases,
		Cluster:    m.Cluster,
		Membership: m.Membership,
		Hashes:     m.Hashes,
		Watches:    m.Watches,
		Backups:    m.Snapshotter,
		Space:      m.Disk,
		Auth:       m.Auth,
		Budget:     budget,
	}
}

func (s *services) serveClients() {
	s.accept(s.api.Serve, s.pipe)
	s.accept(s.api.Serve, s.ports.GRPC...)
	s.accept(s.clients.Serve, s.ports.HTTP...)
}

// accept serves each listener on a goroutine of its own.
func (s *services) accept(serve func(net.Listener) error, listeners ...net.Listener) {
	for _, l := range listeners {
		s.accepting.Go(func() {
			if err := serve(l); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
				select {
				case s.failed <- fmt.Errorf("accepting clients on %s: %w", l.Addr(), err):
				default:
				}
			}
		})
	}
}

// stop lets calls finish until ctx ends. Once it returns, nothing is using the member.
func (s *services) stop(ctx context.Context) {
	// The servers stop together, because the gateway's streams end only when gRPC's do.
	var stopping sync.WaitGroup
	stopping.Go(func() { s.clients.Shutdown(ctx) })
	stopping.Go(func() { s.monitoring.Shutdown(ctx) })
	s.api.Shutdown(ctx)
	stopping.Wait()
	_ = s.gateway.Close() // It fails only if it is closed already.
	s.accepting.Wait()
}
