// Package embed runs a whole server inside a process: listeners, a member and
// etcd's API, or else a store, started and stopped in the right order. Signals,
// exit codes and whatever else belongs to the process are the caller's.
package embed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/hmetcd/hmetcd/compat/config"
	"github.com/hmetcd/hmetcd/compat/rpc"
	"github.com/hmetcd/hmetcd/etcdserver"
)

// A stop takes at most these two and the member's Close, which keeps it inside
// the ten seconds that container runtimes allow before they kill.
const (
	handOverTimeout = 3 * time.Second
	drainTimeout    = 5 * time.Second
)

// Server is a started member that is not serving clients yet.
type Server struct {
	config  *config.Config
	log     *slog.Logger
	member  *etcdserver.Member
	clients listeners
	peers   listeners
}

// Start binds every address and only then opens the data directory, so that a
// busy port leaves the directory untouched. It logs nothing before a refusal.
// The caller must go on to Run.
func Start(ctx context.Context, c *config.Config, log *slog.Logger) (_ *Server, err error) {
	s := &Server{config: c, log: log}
	defer func() {
		if err != nil {
			s.closeListeners()
		}
	}()
	if s.clients, err = listen(ctx, "--listen-client-urls", c.ListenClientURLs); err != nil {
		return nil, err
	}
	if s.peers, err = listen(ctx, "--listen-peer-urls", c.ListenPeerURLs); err != nil {
		return nil, err
	}
	initial, initialErr := c.Bootstrap(ctx)
	s.member, err = etcdserver.Start(ctx, etcdserver.Config{
		Name:              c.Name,
		DataDir:           c.DataDir,
		PeerURLs:          c.AdvertisePeerURLs.Strings(),
		ClientURLs:        c.AdvertiseClientURLs.Strings(),
		PeerListeners:     s.peers,
		Cluster:           initial.Cluster,
		Self:              initial.Node,
		InitialCluster:    initial.Peers,
		Existing:          c.Existing,
		InitialClusterErr: initialErr,
		Heartbeat:         c.Heartbeat,
		ElectionTimeout:   c.ElectionTimeout,
		QuotaBytes:        c.QuotaBytes,
		SnapshotCount:     c.SnapshotCount,
		CatchUpEntries:    c.CatchUpEntries,
		Placement:         c.Placement,
		Logger:            log,
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Run serves clients from the time that the member has joined a quorum until
// ctx ends, which is a clean stop, or something fails. It releases everything
// before it returns.
func (s *Server) Run(ctx context.Context) error {
	defer s.closeListeners()
	var err error
	select {
	case <-s.member.Ready():
		err = s.serve(ctx)
	case err = <-s.member.Failed():
	case <-ctx.Done():
		handOver(ctx, s.log, s.member.HandOver)
	}
	return cmp.Or(err, s.member.Close())
}

func (s *Server) serve(ctx context.Context) error {
	m := s.member
	// After a restart the ID is the data directory's, whatever the flags say.
	self, err := m.Cluster().Status(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	api := rpc.NewServer(rpc.Member{
		ID: self.Header.MemberId, KV: m.KV(), Leases: m.Leases(), Cluster: m.Cluster(), Watches: m.Watches(), Regions: m.Regions(),
	}, s.config)
	failed := make(chan error, len(s.clients))
	var accepting sync.WaitGroup
	defer accepting.Wait()
	for _, l := range s.clients {
		accepting.Go(func() {
			if err := api.Serve(l); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
				failed <- fmt.Errorf("accepting clients on %s: %w", l.Addr(), err)
			}
		})
	}
	s.log.Info("ready to serve client requests", "addresses", s.clients.addresses())

	select {
	case err = <-m.Failed():
	case err = <-failed:
		handOver(ctx, s.log, s.member.HandOver)
	case <-ctx.Done():
		handOver(ctx, s.log, s.member.HandOver)
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	api.Shutdown(drain)
	return err
}

// handOver comes while clients are still served, so that they see no election.
func handOver(ctx context.Context, log *slog.Logger, leaderships func(context.Context)) {
	log.Info("shutting down")
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handOverTimeout)
	defer cancel()
	leaderships(ctx)
}

func (s *Server) closeListeners() {
	s.clients.close()
	s.peers.close()
}
