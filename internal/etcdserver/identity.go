package etcdserver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// A new cluster's members start together and none answers yet, so they do not wait long.
const (
	greetingWaitNew      = time.Second
	greetingWaitExisting = 10 * time.Second
)

// greeting is what a member tells a node that has no data yet.
type greeting struct {
	Cluster uint64
	Applied raftimpl.Index
	Members []journal.Member
	Lineage uint64
	Member  raftimpl.NodeID
}

// latestOf returns the one that has applied most, if there is any.
func latestOf(greetings []greeting) greeting {
	return slices.MaxFunc(append(greetings, greeting{}), func(a, b greeting) int { return cmp.Compare(a.Applied, b.Applied) })
}

// identify returns whose the directory is, and gives a new one to this member.
func identify(ctx context.Context, dir *datadir.Dir, c Config) (datadir.Identity, error) {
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

// newIdentity refuses a member that the cluster has seen before. With its data
// it has lost its votes and acknowledgements, and could undo a commit.
func newIdentity(ctx context.Context, c Config) (datadir.Identity, error) {
	id := datadir.Identity{Cluster: c.Cluster, Node: c.Self, Name: c.Name, Peers: c.InitialCluster}
	wait := greetingWaitNew
	if c.Existing {
		wait = greetingWaitExisting
	}
	greetings := askPeers(ctx, c.PeerDial, urlsExcept(c.InitialCluster, c.Self), wait)
	if foreign := func(g greeting) bool { return g.Cluster != c.Cluster }; !c.Existing && slices.ContainsFunc(greetings, foreign) {
		if err := checkClusterID(ctx, c); err != nil {
			return id, err
		}
		greetings = slices.DeleteFunc(greetings, foreign)
	}
	// Only the latest counts: an older one may list the member that this one replaces, at the same URLs.
	latest := latestOf(greetings)
	i := slices.IndexFunc(latest.Members, func(m journal.Member) bool { return sameURLs(m.PeerURLs, c.PeerURLs) })
	switch {
	case i >= 0 && len(latest.Members[i].ClientURLs) > 0:
		return id, fmt.Errorf("member %s has already been bootstrapped, but %s holds no data: "+
			"start it with its own data directory, or remove it and add it anew", latest.Members[i].ID, c.DataDir)
	case i >= 0 && (c.Existing || latest.Members[i].ID != c.Self):
		id = datadir.Identity{Cluster: latest.Cluster, Lineage: latest.Lineage, Node: latest.Members[i].ID, Name: c.Name, Joined: true}
		id.Peers = peersOf(latest.Members)
	case c.Existing && ctx.Err() == nil:
		return id, errors.New("--initial-cluster-state is existing, but no running member in --initial-cluster " +
			"lists this one's --initial-advertise-peer-urls: run etcdctl member add, start the others, or correct the flags")
	}
	return id, ctx.Err()
}

// membersOf sorts by ID.
func membersOf(peers []datadir.Peer) (members []journal.Member) {
	for _, p := range peers {
		members = append(members, journal.Member{ID: p.ID, Name: p.Name, PeerURLs: p.URLs})
	}
	slices.SortFunc(members, func(a, b journal.Member) int { return cmp.Compare(a.ID, b.ID) })
	return members
}

func sameURLs(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

func urlsExcept(peers []datadir.Peer, self raftimpl.NodeID) (urls []string) {
	for _, p := range peers {
		if p.ID != self {
			urls = append(urls, p.URLs...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(urls)))
}

func askPeers(ctx context.Context, dial peer.Dialer, urls []string, wait time.Duration) (greetings []greeting) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()

	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, url := range urls {
		asking.Go(func() {
			var g greeting
			if answer, err := peer.Ask(ctx, dial, url, nil); err == nil && json.Unmarshal(answer, &g) == nil {
				mu.Lock()
				defer mu.Unlock()
				greetings = append(greetings, g)
			}
		})
	}
	asking.Wait()
	return greetings
}
