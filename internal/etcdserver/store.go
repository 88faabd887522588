package etcdserver

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/node"
	"github.com/hmetcd/hmetcd/internal/etcdserver/nodedisk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regionnode"
)

// Store is a running node that holds regions only. It has no journal and serves no clients.
type Store struct {
	*process
	regions *regionnode.Node
	// polled are the nodes that the placement driver last named. It is nil until the first poll.
	polled atomic.Pointer[[]multiregion.Address]
}

// StartStore opens the data directory and waits to hear from the cluster. It
// calls join only for a new directory. Of c it uses the directory, the peer
// listeners, the timing of Raft and of checks, and the logger.
func StartStore(ctx context.Context, c Config, join func(context.Context) (datadir.Identity, error)) (s *Store, err error) {
	identify := func(dir *datadir.Dir) (id datadir.Identity, err error) {
		id, found := dir.Identity()
		switch {
		case found && !id.Store:
			return id, fmt.Errorf("%s belongs to a member: start it with hmetcd alone, or change --data-dir", c.DataDir)
		case found:
			return id, nil
		}
		if id, err = join(ctx); err != nil {
			return id, err
		}
		return id, dir.Create(id)
	}
	greet := func(context.Context, []byte) ([]byte, error) {
		return nil, errors.New("this node is a store, not a member")
	}
	s = &Store{}
	if s.process, err = openProcess(c, identify, greet); err != nil {
		return nil, err
	}
	s.regions, err = node.OpenStore(s.stopping, s.platform, c.CorruptCheckInterval, func(nodes []multiregion.Address) {
		s.polled.Store(&nodes)
		s.setNodes(nodes)
	})
	if err == nil {
		_, err = s.startSpaceManager(nodedisk.Store{
			Disk: s.disk(s.regions), Self: s.identity.Node, Network: s.network, Nodes: s.polledNodes, Timeout: request.DefaultTimeout(c.ElectionTimeout),
		}, s.regions)
	}
	if err != nil {
		return nil, s.abandon(err)
	}
	s.run()
	return s, nil
}

func (s *Store) polledNodes() []multiregion.Address {
	if nodes := s.polled.Load(); nodes != nil {
		return *nodes
	}
	return nil
}

// CheckPeerURLs is given the cluster's nodes, as a member lists them. A store learns
// of the others only when it is polled, so one that was restarted at another address
// would wait for ever. Such a store warns, dials the others first, and announces where it listens.
func (s *Store) CheckPeerURLs(ctx context.Context, nodes []multiregion.Address, listening []string) {
	wasPolled := func() bool { return s.polled.Load() != nil }
	if !s.urlCheck().CheckStore(ctx, listening, nodes, wasPolled) {
		return
	}
	s.transport.Announce(listening)
	s.loop.Post(func() {
		if !wasPolled() {
			s.setNodes(nodes)
		}
	})
}

// Identity says which store of which cluster this is.
func (s *Store) Identity() datadir.Identity { return s.identity }

// HandOver gives the regions that this store leads to others. It returns once that is done, or cannot be.
func (s *Store) HandOver(ctx context.Context) { s.handOver(ctx, s.regions.HandOver) }
