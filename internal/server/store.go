package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/hmetcd/hmetcd/compat/regionpb"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/compat/ports"
	"github.com/hmetcd/hmetcd/internal/etcdserver"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/node"
	"github.com/hmetcd/hmetcd/internal/memberconn"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	// joinTimeout bounds one attempt to reach a member. It outlasts a few elections.
	joinTimeout = 15 * time.Second
	// askAgainAfter is the pause between a running store's attempts to reach a member.
	askAgainAfter = 2 * time.Second
)

// Store is a started node that holds regions only.
type Store struct {
	config *config.Store
	log    *slog.Logger
	store  *etcdserver.Store
	ports  *ports.Ports
}

// StartStore is Start for a store. A member must be up only if the store's data directory is new.
func StartStore(ctx context.Context, c *config.Store, log *slog.Logger) (_ *Store, err error) {
	s := &Store{config: c, log: log}
	if s.ports, err = ports.OpenPeers(ctx, c.Config, log); err != nil {
		return nil, err
	}
	if err = s.checkOwner(); err == nil {
		s.store, err = etcdserver.StartStore(ctx, etcdserver.Config{
			DataDir:         c.DataDir,
			PeerListeners:   s.ports.Peers,
			PeerDial:        s.ports.PeerDial,
			WALDir:          c.WALDir,
			Heartbeat:       c.Heartbeat,
			ElectionTimeout: c.ElectionTimeout,
			CatchUpEntries:  c.CatchUpEntries,
			Logger:          log,

			CorruptCheckInterval: c.CorruptCheckInterval,
		}, s.join)
	}
	if err != nil {
		s.ports.Close()
		return nil, err
	}
	id := s.store.Identity()
	log.Info("started a store", "name", id.Name, "store-id", id.Node, "cluster-id", raftimpl.NodeID(id.Cluster),
		"data-dir", c.DataDir, "addresses", ports.Addresses(s.ports.Peers))
	return s, nil
}

// checkOwner refuses the data directory of a store with another name. That store would run at this
// one's address, where no node would look for it.
func (s *Store) checkOwner() error {
	dir, err := datadir.Open(s.config.DataDir)
	if err != nil {
		return err
	}
	if id, _ := dir.Identity(); id.Store && id.Name != s.config.Name {
		err = fmt.Errorf("data directory %q belongs to store %q, not %q; change --name or --data-dir", s.config.DataDir, id.Name, s.config.Name)
	}
	return cmp.Or(err, dir.Close())
}

// askCluster asks the members that --join names for the cluster's ID and nodes.
func (s *Store) askCluster(ctx context.Context) (*regionpb.ListNodesResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	conn, cluster, err := memberconn.ConnectAsRoot(ctx, s.config.Join, s.config.Client)
	if err == nil {
		_ = conn.Close() // It fails only if it is closed already.
	}
	return cluster, err
}

// join returns the identity for a new data directory, which the cluster assigned when the store was
// added. It refuses a store that has run before: with its data it has lost its votes and
// acknowledgements, so it could undo a commit.
func (s *Store) join(ctx context.Context) (id datadir.Identity, err error) {
	name := s.config.Name
	cluster, err := s.askCluster(ctx)
	if errors.Is(err, memberconn.ErrNoAnswer) {
		return id, fmt.Errorf("%w; a store's first start needs a member, so start the cluster or correct --join", err)
	} else if err != nil {
		return id, err
	}
	i := slices.IndexFunc(cluster.Nodes, func(n *regionpb.Node) bool { return n.Name == name })
	if i < 0 {
		return id, fmt.Errorf("the cluster has no store named %q; add it with hmetcd store add, or correct --name", name)
	}
	switch self := cluster.Nodes[i]; {
	case !self.Store:
		return id, fmt.Errorf("%q is a member, not a store; correct --name", name)
	case self.Draining:
		return id, fmt.Errorf("store %q is being removed; once it is gone, add it anew with hmetcd store add", name)
	case self.Started:
		return id, fmt.Errorf("store %q has run before, but %q holds no data; start it with its own --data-dir, "+
			"or remove it with hmetcd store remove and add it anew", name, s.config.DataDir)
	default:
		return datadir.Identity{Cluster: cluster.ClusterId, Lineage: cluster.Lineage, Node: raftimpl.NodeID(self.Id), Name: name, Store: true}, nil
	}
}

// Run calls ready at once, and then holds regions. It returns nil once ctx ends or the store is
// removed from the cluster, and an error if something fails. It releases everything before it
// returns.
func (s *Store) Run(ctx context.Context, ready func()) error {
	defer s.ports.Close()
	ready()
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	removed := make(chan error, 1)
	asking.Go(func() {
		nodes, answered := s.listNodes(ctx)
		switch self := s.store.Identity().Node; {
		case !answered:
		case slices.ContainsFunc(nodes, func(a multiregion.Address) bool { return a.ID == self }):
			s.store.CheckPeerURLs(ctx, nodes, s.config.ListenPeerURLs.Strings())
		default:
			removed <- node.ErrStoreRemoved
		}
	})

	var err error
	select {
	case err = <-s.store.Failed():
		if errors.Is(err, multiregion.ErrReseed) {
			handOver(ctx, s.log, s.store.HandOver)
		}
	case err = <-removed:
	case <-ctx.Done():
		handOver(ctx, s.log, s.store.HandOver)
	}
	if errors.Is(err, node.ErrStoreRemoved) {
		s.log.Warn(node.ErrStoreRemoved.Error(), "data-dir", s.config.DataDir)
		err = nil
	}
	return errors.Join(err, s.store.Close())
}

// listNodes asks for the cluster's nodes until a member answers, and reports false if it gives up.
// A store that was removed or has changed its address while it was down is contacted by no node, so
// it can find out only by asking.
func (s *Store) listNodes(ctx context.Context) (nodes []multiregion.Address, answered bool) {
	const couldNotAsk = "could not ask whether this store is still in its cluster"
	id := s.store.Identity()
	for {
		switch cluster, err := s.askCluster(ctx); {
		case errors.Is(err, memberconn.ErrNoAnswer):
			s.log.Debug(couldNotAsk, "error", err)
		case err != nil:
			// Asking again would not help, and each wrong password costs a member a bcrypt hash.
			s.log.Warn(couldNotAsk, "error", err)
			return nil, false
		case cluster.ClusterId != id.Cluster:
			s.log.Warn("--join names a member of another cluster", "its-cluster-id", raftimpl.NodeID(cluster.ClusterId))
			return nil, false
		default:
			for _, n := range cluster.Nodes {
				nodes = append(nodes, multiregion.Address{ID: raftimpl.NodeID(n.Id), Name: n.Name, PeerURLs: n.PeerUrls})
			}
			return nodes, true
		}
		select {
		case <-time.After(askAgainAfter):
		case <-ctx.Done():
			return nil, false
		}
	}
}
