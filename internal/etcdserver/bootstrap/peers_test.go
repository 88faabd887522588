package bootstrap_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
)

func TestListsOfPeers(t *testing.T) {
	peers := []datadir.Peer{{ID: 3, Name: "c", URLs: []string{"y", "x"}}, {ID: 1, Name: "a", URLs: []string{"w"}}, {ID: 2, Name: "b", URLs: []string{"x"}}}
	if got := fmt.Sprint(bootstrap.PeersOf(bootstrap.MembersOf(peers))); got != "[{1 a [w]} {2 b [x]} {3 c [y x]}]" {
		t.Errorf("as members they are %s", got)
	}
	if got := bootstrap.URLsExcept(peers, 1); !slices.Equal(got, []string{"x", "y"}) {
		t.Errorf("the others' URLs are %v", got)
	}
	if !bootstrap.SameURLs(peers[0].URLs, []string{"x", "y"}) || bootstrap.SameURLs(peers[0].URLs, []string{"x"}) {
		t.Error("SameURLs must ignore the order and nothing else")
	}
}
