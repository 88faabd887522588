package bootstrap_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap/bootstraptest"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const ours, theirs = 0xc1, 0xc2

// greetings says who answers at which URL.
type greetings = map[string]bootstrap.Greeting

// founderA returns the flags of the first of the founders a, b and c. Each one's URL is its name.
func founderA(t *testing.T, running greetings) bootstrap.Config {
	return bootstrap.Config{
		Name: "a", DataDir: t.TempDir(), PeerURLs: []string{"a"}, Dial: bootstraptest.Greeters(t, running), Cluster: ours, Self: 1,
		InitialCluster: []datadir.Peer{{ID: 1, Name: "a", URLs: []string{"a"}}, {ID: 2, Name: "b", URLs: []string{"b"}}, {ID: 3, Name: "c", URLs: []string{"c"}}},
	}
}

func openDir(t *testing.T, path string) *datadir.Dir {
	t.Helper()
	dir, err := datadir.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := dir.Close(); err != nil {
			t.Error(err)
		}
	})
	return dir
}

func TestTheIdentityOfANewDirectory(t *testing.T) {
	// lists returns the greeting of a cluster that has a member at a's URL, and one other.
	lists := func(cluster uint64, applied raftimpl.Index, id raftimpl.NodeID, clientURLs ...string) bootstrap.Greeting {
		members := []journal.Member{{ID: id, PeerURLs: []string{"a"}, ClientURLs: clientURLs}, {ID: 2, PeerURLs: []string{"b"}}}
		return bootstrap.Greeting{Cluster: cluster, Lineage: 5, Applied: applied, Members: members}
	}
	const (
		founds    = "member 1 of cluster c1, lineage 0, joined false, with 3 peers"
		joins     = "member 9 of cluster c1, lineage 5, joined true, with 2 peers"
		hasRun    = "member 1 has already been bootstrapped"
		notListed = "run etcdctl member add, start the others"
	)
	for name, test := range map[string]struct {
		existing bool
		running  greetings
		// want is the identity, or a part of the error.
		want string
	}{
		"the first founder":                        {false, nil, founds},
		"a founder that starts late":               {false, greetings{"b": lists(ours, 9, 1)}, founds},
		"a founder that has lost its data":         {false, greetings{"b": lists(ours, 9, 1, "client")}, hasRun},
		"one peer is foreign and one silent":       {false, greetings{"b": lists(theirs, 9, 1, "client")}, founds},
		"one peer is foreign and one knows better": {false, greetings{"b": lists(theirs, 9, 1), "c": lists(ours, 2, 1, "client")}, hasRun},
		"all peers are foreign":                    {false, greetings{"b": {Cluster: theirs}, "c": {Cluster: theirs}}, "cluster ID mismatch"},
		"a replacement with a founder's flags":     {false, greetings{"b": lists(ours, 9, 9)}, joins},

		"an added member":                        {true, greetings{"b": lists(theirs, 9, 9)}, "member 9 of cluster c2, lineage 5, joined true, with 2 peers"},
		"a stale peer lists the one it replaces": {true, greetings{"b": lists(ours, 8, 1, "client"), "c": lists(ours, 9, 9)}, joins},
		"a member that has lost its data":        {true, greetings{"b": lists(ours, 9, 1, "client"), "c": lists(ours, 8, 1)}, hasRun},
		"a member that was not added":            {true, greetings{"b": {Cluster: ours, Applied: 9}}, notListed},
		"nobody to join":                         {true, nil, notListed},
	} {
		t.Run(name, func(t *testing.T) {
			c := founderA(t, test.running)
			c.Existing = test.existing
			dir := openDir(t, c.DataDir)
			id, err := bootstrap.Identify(t.Context(), dir, c)
			got := fmt.Sprint(err)
			if err == nil {
				got = fmt.Sprintf("member %v of cluster %x, lineage %d, joined %v, with %d peers", id.Node, id.Cluster, id.Lineage, id.Joined, len(id.Peers))
			}
			if !strings.Contains(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
			if stored, found := dir.Identity(); found != (err == nil) || found && stored.Node != id.Node {
				t.Errorf("the directory has the identity %+v", stored)
			}
		})
	}
}

func TestFlagsCountOnlyForANewDirectory(t *testing.T) {
	c := founderA(t, nil)
	c.InitialClusterErr = errors.New("bad flags")
	dir := openDir(t, c.DataDir)
	if _, err := bootstrap.Identify(t.Context(), dir, c); !errors.Is(err, c.InitialClusterErr) {
		t.Errorf("a new directory got the error %v", err)
	}
	if err := dir.Create(datadir.Identity{Cluster: theirs, Node: 7, Name: "old"}); err != nil {
		t.Fatal(err)
	}
	if id, err := bootstrap.Identify(t.Context(), dir, c); err != nil || id.Cluster != theirs || id.Node != 7 {
		t.Errorf("an old directory got %+v and the error %v", id, err)
	}
}

func TestAMemberRefusesAStoresDirectory(t *testing.T) {
	c := founderA(t, nil)
	dir := openDir(t, c.DataDir)
	if err := dir.Create(datadir.Identity{Cluster: ours, Node: 7, Name: "s", Store: true}); err != nil {
		t.Fatal(err)
	}
	if _, err := bootstrap.Identify(t.Context(), dir, c); !strings.Contains(fmt.Sprint(err), "belongs to a store") {
		t.Errorf("got the error %v", err)
	}
}

// An interrupted start has heard no greetings, which must not be taken for a new cluster.
func TestAnInterruptedStartStoresNoIdentity(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	for _, existing := range []bool{false, true} {
		c := founderA(t, nil)
		c.Existing = existing
		dir := openDir(t, c.DataDir)
		_, err := bootstrap.Identify(ctx, dir, c)
		if _, found := dir.Identity(); found || !errors.Is(err, context.Canceled) {
			t.Errorf("existing %v: stored %v, and got the error %v", existing, found, err)
		}
	}
}
