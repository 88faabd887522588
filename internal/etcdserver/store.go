package etcdserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/multiregion"
)

// ErrStoreRemoved is how a store stops once the cluster has let it go.
var ErrStoreRemoved = errors.New("this store has been removed from its cluster; its data directory can be deleted")

// Store is a running node that holds regions only. It has no journal and serves no clients.
type Store struct {
	*process
	regions *multiregion.Node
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
	s.regions, err = openStoreNode(s.stopping, s.env, c.CorruptCheckInterval, func(nodes []multiregion.Address) {
		s.polled.Store(&nodes)
		s.meet(nodes)
	})
	if err == nil {
		_, err = s.startSpaceManager(storeDisk{nodeDisk{s.process, s.regions}, &s.polled})
	}
	if err != nil {
		return nil, s.abandon(err)
	}
	s.run()
	return s, nil
}

// openStoreNode is all of a store that lives on its loop. The simulator runs it as it is.
func openStoreNode(stopping context.Context, env multiregion.Env, scrubInterval time.Duration, meet func([]multiregion.Address)) (*multiregion.Node, error) {
	node, err := multiregion.OpenNode(env, nil, func(nodes []multiregion.Address) {
		if !slices.ContainsFunc(nodes, func(a multiregion.Address) bool { return a.ID == env.Self }) {
			env.Fail(ErrStoreRemoved)
		}
		meet(nodes)
	})
	if err != nil {
		return nil, err
	}
	node.StartScrubbing(stopping, scrubInterval, nil)
	return node, node.EraseOrphans(0)
}

// Identity says which store of which cluster this is.
func (s *Store) Identity() datadir.Identity { return s.identity }

// HandOver gives the regions that this store leads to others. It returns once that is done, or cannot be.
func (s *Store) HandOver(ctx context.Context) { s.handOver(ctx, s.regions.HandOver) }
