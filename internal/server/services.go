package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/compat/coordination"
	"github.com/hmetcd/hmetcd/internal/compat/metrics"
	"github.com/hmetcd/hmetcd/internal/compat/ports"
	"github.com/hmetcd/hmetcd/internal/compat/rpc"
	"github.com/hmetcd/hmetcd/internal/compat/web"
	"github.com/hmetcd/hmetcd/internal/etcdserver"
	"github.com/hmetcd/hmetcd/internal/statuspage"
)

const pipeBytes = 256 << 10

// services is what a member serves to clients.
type services struct {
	ports               *ports.Ports
	api                 *rpc.Server
	clients, monitoring *web.Server
	// The gateway is a gRPC client like any other, through a pipe in memory.
	pipe    *bufconn.Listener
	gateway *grpc.ClientConn

	accepting sync.WaitGroup
	// failed yields an error that ended a listener.
	failed chan error
}

// startServices serves only the metrics URLs, whose probes must be answered without a quorum.
func startServices(m *etcdserver.Member, p *ports.Ports, c *config.Config, log *slog.Logger) (_ *services, err error) {
	s := &services{ports: p, pipe: bufconn.Listen(pipeBytes), failed: make(chan error, 1)}
	s.gateway, err = grpc.NewClient("passthrough:///gateway", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return s.pipe.DialContext(ctx) }))
	if err != nil {
		return nil, fmt.Errorf("connecting the gateway: %w", err)
	}
	meters := metrics.New(m, c.ExtensiveMetrics)
	member := rpc.MemberOf(m)
	arriving := ports.ArrivalLimits{Wait: member.Budget.Requests, Drop: member.Budget.Response, Message: int64(rpc.MaxMessage(c))}
	s.api = rpc.NewServer(member, c, append(meters.ServerOptions(rpc.Codec()), ports.Credentials(arriving))...)
	kv, lease, watch := s.api.Local()
	coordination.Register(s.api, coordination.API{KV: kv, Lease: lease, Watch: watch})
	meters.Expect(s.api.Services())

	site := &web.Site{Config: c, Log: log, Member: m.Vitals(), API: s.gateway, Lines: s.api.Lines(), Budget: member.Budget, Metrics: meters, Page: statuspage.Handler(m)}
	s.clients, s.monitoring = site.Clients(), site.Monitoring()
	s.accept(s.monitoring.Serve, p.Metrics...)
	return s, nil
}

func (s *services) serveClients() {
	s.accept(s.api.Serve, s.pipe)
	s.accept(s.api.Serve, s.ports.GRPC...)
	s.accept(s.clients.Serve, s.ports.HTTP...)
}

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
	// The gateway's streams end only when gRPC's do.
	var stopping sync.WaitGroup
	stopping.Go(func() { s.clients.Shutdown(ctx) })
	stopping.Go(func() { s.monitoring.Shutdown(ctx) })
	s.api.Shutdown(ctx)
	stopping.Wait()
	_ = s.gateway.Close() // It fails only if it is closed already.
	s.accepting.Wait()
}
