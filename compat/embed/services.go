package embed

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"google.golang.org/grpc"

	"github.com/hmetcd/hmetcd/compat/config"
	"github.com/hmetcd/hmetcd/compat/ports"
	"github.com/hmetcd/hmetcd/compat/rpc"
	"github.com/hmetcd/hmetcd/etcdserver"
)

// services is what a member serves to clients.
type services struct {
	api       *rpc.Server
	accepting sync.WaitGroup
	// failed yields an error that ended a listener.
	failed chan error
}

func startServices(m *etcdserver.Member, p *ports.Ports, c *config.Config, _ *slog.Logger) *services {
	s := &services{api: rpc.NewServer(rpc.MemberOf(m), c, ports.Credentials()), failed: make(chan error, len(p.GRPC))}
	for _, l := range p.GRPC {
		s.accepting.Go(func() {
			if err := s.api.Serve(l); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
				s.failed <- fmt.Errorf("accepting clients on %s: %w", l.Addr(), err)
			}
		})
	}
	return s
}

// stop lets calls finish until ctx ends. Once it returns, nothing is using the member.
func (s *services) stop(ctx context.Context) {
	s.api.Shutdown(ctx)
	s.accepting.Wait()
}
