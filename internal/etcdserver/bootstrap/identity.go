// Package bootstrap works out which member of which cluster a data directory
// belongs to. For a new directory it does so from the flags and from what running
// members say, as etcd does. It runs before the journal is opened, and knows nothing of keys.
package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// Config is the flags that give a new data directory its identity.
type Config struct {
	Name, DataDir string
	PeerURLs      []string
	Dial          peer.Dialer

	// Cluster and Self are the IDs that follow from InitialCluster.
	Cluster        uint64
	Self           raftimpl.NodeID
	InitialCluster []datadir.Peer
	// Existing is --initial-cluster-state existing.
	Existing bool
	// InitialClusterErr is why those flags make no sense, if they do not. It counts only for a new directory.
	InitialClusterErr error
}

// Identify returns the identity that a member's directory has. It gives a new directory one, and stores it.
func Identify(ctx context.Context, dir *datadir.Dir, c Config) (datadir.Identity, error) {
	if id, found := dir.Identity(); found {
		if id.Store {
			return id, fmt.Errorf("%s belongs to a store: start it with hmetcd store run, or change --data-dir", c.DataDir)
		}
		return id, nil
	}
	if c.InitialClusterErr != nil {
		return datadir.Identity{}, c.InitialClusterErr
	}
	id, err := newIdentity(ctx, c)
	if err != nil {
		return id, err
	}
	return id, dir.Create(id)
}

// newIdentity asks the running members who this one is. It refuses a member that
// the cluster has seen run before. Such a member has lost its votes and
// acknowledgements along with its data, so letting it back in could undo a commit.
func newIdentity(ctx context.Context, c Config) (datadir.Identity, error) {
	id := datadir.Identity{Cluster: c.Cluster, Node: c.Self, Name: c.Name, Peers: c.InitialCluster}
	wait := BriefWait
	if c.Existing {
		wait = LongWait
	}
	greetings := Ask(ctx, c.Dial, URLsExcept(c.InitialCluster, c.Self), wait)
	if foreign := func(g Greeting) bool { return g.Cluster != c.Cluster }; !c.Existing && slices.ContainsFunc(greetings, foreign) {
		if err := checkClusterID(ctx, c); err != nil {
			return id, err
		}
		greetings = slices.DeleteFunc(greetings, foreign)
	}
	// Only the latest greeting counts, since an older one may list the member that this one replaces, at the same URLs.
	latest := Latest(greetings)
	i := slices.IndexFunc(latest.Members, func(m journal.Member) bool { return SameURLs(m.PeerURLs, c.PeerURLs) })
	// A member publishes its client URLs at its first start, so they show that it has run.
	switch {
	case i >= 0 && len(latest.Members[i].ClientURLs) > 0:
		return id, fmt.Errorf("member %s has already been bootstrapped, but %s holds no data: "+
			"start it with its own data directory, or remove it and add it anew", latest.Members[i].ID, c.DataDir)
	case i >= 0 && (c.Existing || latest.Members[i].ID != c.Self):
		id = datadir.Identity{Cluster: latest.Cluster, Lineage: latest.Lineage, Node: latest.Members[i].ID, Name: c.Name, Joined: true}
		id.Peers = PeersOf(latest.Members)
	case c.Existing && ctx.Err() == nil:
		return id, errors.New("--initial-cluster-state is existing, but no running member in --initial-cluster " +
			"lists this one's --initial-advertise-peer-urls: run etcdctl member add, start the others, or correct the flags")
	}
	return id, ctx.Err()
}
