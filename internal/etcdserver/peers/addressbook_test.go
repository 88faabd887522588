package peers

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
	"github.com/hmetcd/hmetcd/internal/sim/simnet"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// testNode is an AddressBook on a simulated network, with what it has told its member.
type testNode struct {
	*AddressBook
	network peer.Network
	// nodes is the argument of the last Changed, as "id:url,url ...".
	nodes    string
	changes  int
	proved   []raftimpl.Index
	failures []error
}

type world struct {
	*simloop.Simulator
	net *simnet.Network
}

func newWorld() world {
	random := rand.New(rand.NewPCG(1, 0))
	sim := simloop.New(random)
	return world{sim, simnet.New(sim, random)}
}

func (w world) start(id raftimpl.NodeID, initial ...multiregion.Address) *testNode {
	n := &testNode{network: w.net.Join(id, w.NewLoop())}
	n.AddressBook = NewAddressBook(Config{
		Network: n.network, Initial: initial,
		Changed: func(nodes []multiregion.Address) {
			var all []string
			for _, a := range nodes {
				all = append(all, fmt.Sprintf("%v:%s", a.ID, strings.Join(a.PeerURLs, ",")))
			}
			slices.Sort(all)
			n.nodes = strings.Join(all, " ")
			n.changes++
		},
		ProveCommit: func(at raftimpl.Position) { n.proved = append(n.proved, at.Index) },
		Fail:        func(err error) { n.failures = append(n.failures, err) },
	})
	return n
}

func (n *testNode) expectNodes(t *testing.T, want string) {
	t.Helper()
	if n.nodes != want {
		t.Fatalf("got the nodes %q, want %q", n.nodes, want)
	}
}

// viewAt has a member at each URL, with IDs that count from 1. One whose URL is empty has been removed.
func viewAt(index raftimpl.Index, urls ...string) *journal.View {
	v := &journal.View{Applied: raftimpl.Position{Index: index, Term: 1}}
	for i, url := range urls {
		if id := raftimpl.NodeID(i + 1); url == "" {
			v.Removed = append(v.Removed, id)
		} else {
			v.Members = append(v.Members, journal.Member{ID: id, PeerURLs: []string{url}})
		}
	}
	return v
}

func address(id raftimpl.NodeID, urls ...string) multiregion.Address {
	return multiregion.Address{ID: id, PeerURLs: urls}
}

func TestANodeHasTheURLsOfEverySourceUntilItIsRemoved(t *testing.T) {
	n := newWorld().start(1)
	n.Applied(viewAt(2, "a", "b"))
	n.Applied(viewAt(3, "a", "b"))
	if n.changes != 1 {
		t.Errorf("two views of the same members made %d changes", n.changes)
	}
	n.Polled([]multiregion.Address{address(1, "a"), address(2, "moved"), address(9, "z", "store")})
	n.expectNodes(t, "1:a 2:b,moved 9:store,z")
	n.Applied(viewAt(4, "a", "moved"))
	n.expectNodes(t, "1:a 2:moved 9:store,z")
	n.Applied(viewAt(5, "a", ""))
	n.expectNodes(t, "1:a 9:store,z")
}

func TestAJoinerKeepsItsInitialPeersUntilItsJournalIsPastTheOrigin(t *testing.T) {
	n := newWorld().start(3, address(2, "told"))
	n.Applied(viewAt(0))
	n.expectNodes(t, "2:told")
	n.Applied(viewAt(multiregion.Origin.Index, "a"))
	n.expectNodes(t, "1:a 2:told")
	n.Applied(viewAt(multiregion.Origin.Index+1, "a"))
	n.expectNodes(t, "1:a")
}

func TestTheLatestIntroductionCountsUntilTheJournalCatchesUp(t *testing.T) {
	w := newWorld()
	behind, sender := w.start(1), w.start(2)
	behind.Applied(viewAt(5, "a", "b"))
	introduce := func(v *journal.View) {
		sender.Applied(v)
		sender.Introduce()
		w.Run(time.Second)
	}
	introduce(viewAt(5, "a", "b", "no news"))
	behind.expectNodes(t, "1:a 2:b")
	introduce(viewAt(9, "a", "b", "c"))
	behind.expectNodes(t, "1:a 2:b 3:c")
	introduce(viewAt(8, "a", "b", "older"))
	behind.expectNodes(t, "1:a 2:b 3:c")

	var cutShort wire.Writer
	raftimpl.Position{Index: 20, Term: 1}.Encode(&cutShort)
	address(4, "d").Encode(&cutShort)
	sender.network.Send(1, channel.Introduction, cutShort[:len(cutShort)-1])
	w.Run(time.Second)
	if !slices.Equal(behind.proved, []raftimpl.Index{9, 8}) {
		t.Errorf("the commits of %v were proved", behind.proved)
	}

	behind.Applied(viewAt(8, "a", "b"))
	behind.expectNodes(t, "1:a 2:b 3:c")
	behind.Applied(viewAt(9, "a", "b"))
	behind.expectNodes(t, "1:a 2:b")
}

func TestARemovedMemberStopsOnlyWhenAPeerTurnsItAway(t *testing.T) {
	w := newWorld()
	stays, removed := w.start(1), w.start(2)
	stays.Applied(viewAt(5, "a", "b"))
	removed.Applied(viewAt(6, "a", ""))
	removed.Introduce()
	w.Run(time.Second)
	if removed.Removed() || len(removed.failures) > 0 {
		t.Fatalf("it stopped while its vote may be needed: %v", removed.failures)
	}
	stays.Applied(viewAt(6, "a", ""))
	removed.Introduce()
	removed.Introduce()
	w.Run(time.Second)
	if !removed.Removed() || !slices.Equal(removed.failures, []error{ErrRemoved}) {
		t.Errorf("it failed with %v, want ErrRemoved once", removed.failures)
	}
}
