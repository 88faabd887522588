package bootstrap

import (
	"cmp"
	"slices"

	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// MembersOf returns the members that a data directory's peers stand for, sorted by ID.
func MembersOf(peers []datadir.Peer) (members []journal.Member) {
	for _, p := range peers {
		members = append(members, journal.Member{ID: p.ID, Name: p.Name, PeerURLs: p.URLs})
	}
	slices.SortFunc(members, func(a, b journal.Member) int { return cmp.Compare(a.ID, b.ID) })
	return members
}

// PeersOf returns the members as a data directory stores them.
func PeersOf(members []journal.Member) (peers []datadir.Peer) {
	for _, m := range members {
		peers = append(peers, datadir.Peer{ID: m.ID, Name: m.Name, URLs: m.PeerURLs})
	}
	return peers
}

// SameURLs reports whether two lists have the same URLs, in any order.
func SameURLs(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// URLsExcept returns the URLs of all peers but one, each once.
func URLsExcept(peers []datadir.Peer, self raftimpl.NodeID) (urls []string) {
	for _, p := range peers {
		if p.ID != self {
			urls = append(urls, p.URLs...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(urls)))
}
