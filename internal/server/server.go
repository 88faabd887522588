// Package server assembles a whole node inside a process, and starts and stops its parts in the
// right order. For a member those are the listeners, the member itself, etcd's API, the service for
// regions and the status page. A store has only its peer listeners.
//
// Signals, exit codes, the garbage collector's settings and whatever else belongs to the process
// are left to the caller.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/compat/ports"
	"github.com/hmetcd/hmetcd/internal/etcdserver"
	"github.com/hmetcd/hmetcd/internal/etcdserver/peers"
	"github.com/hmetcd/hmetcd/internal/etcdserver/recovery"
	"github.com/hmetcd/hmetcd/internal/multiregion"
)

// A stop takes at most these two timeouts and the member's Close. That keeps it inside the ten
// seconds that container runtimes allow before they kill.
const (
	handOverTimeout = 3 * time.Second
	drainTimeout    = 5 * time.Second
)

// ErrStartAgain comes from a Start or a Run that has discarded a damaged database. The caller
// should start the node again, and it then reseeds from the others.
var ErrStartAgain = recovery.ErrStartAgain

// Server is a member that has started. It serves clients only during Run.
type Server struct {
	config *config.Config
	log    *slog.Logger
	member *etcdserver.Member
	ports  *ports.Ports
	limits admission.Limits
}

// Start binds every address and only then opens the data directory, so that a busy port leaves the
// directory untouched. If it succeeds, the caller must call Run, which releases everything. bound
// may hold listeners that the caller has already bound for addresses that the settings name.
func Start(ctx context.Context, c *config.Config, log *slog.Logger, bound ...net.Listener) (_ *Server, err error) {
	s := &Server{config: c, log: log, limits: admission.ProcessLimits()}
	if s.ports, err = ports.Open(ctx, c, log, s.limits.Connections, bound...); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.ports.Close()
		}
	}()
	if err := importEtcdDirectory(ctx, c, log); err != nil {
		return nil, err
	}
	// The settings for a new cluster matter only if the data directory is new, so the member
	// decides whether this error counts.
	initial, initialErr := c.Bootstrap(ctx)
	s.member, err = etcdserver.Start(ctx, etcdserver.Config{
		Name:                 c.Name,
		DataDir:              c.DataDir,
		PeerURLs:             c.AdvertisePeerURLs.Strings(),
		ClientURLs:           c.AdvertiseClientURLs.Strings(),
		PeerListeners:        s.ports.Peers,
		PeerDial:             s.ports.PeerDial,
		WALDir:               c.WALDir,
		SnapshotScratchDir:   c.SnapshotScratchDir,
		AutoCompaction:       c.AutoCompaction,
		Auth:                 c.Auth,
		StrictReconfig:       c.StrictReconfig,
		MaxLearners:          c.MaxLearners,
		ForceNewCluster:      c.ForceNewCluster,
		InitialCorruptCheck:  c.InitialCorruptCheck,
		CorruptCheckInterval: c.CorruptCheckInterval,
		Cluster:              initial.Cluster,
		Self:                 initial.Node,
		InitialCluster:       initial.Peers,
		Existing:             c.Existing,
		InitialClusterErr:    initialErr,
		Heartbeat:            c.Heartbeat,
		ElectionTimeout:      c.ElectionTimeout,
		QuotaBytes:           c.QuotaBytes,
		SnapshotCount:        c.SnapshotCount,
		CatchUpEntries:       c.CatchUpEntries,
		Placement:            c.Placement,
		Logger:               log,
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Run serves clients from the time that the member has joined a quorum, and calls ready then. It
// returns nil once ctx ends or the member is removed from the cluster, and an error if something
// fails. It releases everything before it returns.
func (s *Server) Run(ctx context.Context, ready func()) error {
	defer s.ports.Close()
	services, err := startServices(s.member, s.ports, s.limits, s.config, s.log)
	if err == nil {
		err = s.serve(ctx, services, ready)
		drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
		defer cancel()
		services.stop(drain)
	}
	if errors.Is(err, peers.ErrRemoved) {
		s.log.Warn(peers.ErrRemoved.Error(), "data-dir", s.config.DataDir)
		err = nil
	}
	return errors.Join(err, s.member.Close())
}

// serve returns when it is time to stop. Unless the member has failed outright, it first hands the
// member's leaderships over.
func (s *Server) serve(ctx context.Context, services *services, ready func()) (err error) {
	for joined := s.member.Ready(); ; joined = nil {
		select {
		case <-joined:
			services.serveClients()
			s.log.Info("ready to serve client requests", "addresses", ports.Addresses(s.ports.GRPC))
			ready()
			continue
		case err = <-s.member.Failed():
			if !errors.Is(err, multiregion.ErrReseed) {
				return err
			}
		case err = <-services.failed:
		case <-ctx.Done():
		}
		handOver(ctx, s.log, s.member.HandOver)
		return err
	}
}

// handOver passes a node's leaderships to other nodes. It runs while clients are still served, so
// that they see no election.
func handOver(ctx context.Context, log *slog.Logger, leaderships func(context.Context)) {
	log.Info("shutting down")
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handOverTimeout)
	defer cancel()
	leaderships(ctx)
}
