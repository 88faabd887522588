package peer

import (
	"context"
	"net"
	"net/url"
	"slices"
	"sync"

	"google.golang.org/grpc/metadata"
	grpcpeer "google.golang.org/grpc/peer"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// A node sends only on connections that it has dialled. So a node that was restarted at another URL
// would hear nothing. Each stream therefore announces where its sender listens now, and the receiver
// dials those URLs if none of the recorded ones leads to the sender. It uses the same Dialer and the
// same hello for them, so certificates and IDs are checked as usual.
const (
	// announcementKey is metadata with one URL in each value. A node that does not know it ignores it.
	announcementKey = "hmetcd-peer-urls-bin"

	// These keep an announcement well within maxHeaderListBytes.
	maxAnnouncedURLs     = 8
	maxAnnouncedURLBytes = 300
)

// Announce names the URLs at which this node listens, for the connections that
// it opens from now on. A host of 0.0.0.0 or :: stands for the address that the
// connection comes from.
func (t *Transport) Announce(urls []string) { t.ownURLs.Store(new(boundURLs(urls))) }

func boundURLs(urls []string) []string {
	urls = slices.DeleteFunc(slices.Clone(urls), func(u string) bool { return len(u) > maxAnnouncedURLBytes })
	return urls[:min(len(urls), maxAnnouncedURLs)]
}

func (t *Transport) attachAnnouncement(ctx context.Context) context.Context {
	if urls := t.ownURLs.Load(); urls != nil {
		for _, u := range *urls {
			ctx = metadata.AppendToOutgoingContext(ctx, announcementKey, u)
		}
	}
	return ctx
}

// IsReachableAt reports whether any of the URLs leads to this very node. The
// transport must have been started.
func (t *Transport) IsReachableAt(ctx context.Context, urls []string) bool {
	return slices.ContainsFunc(urls, func(u string) bool {
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		socket, err := t.dial.connect(ctx, u)
		if err != nil {
			return false
		}
		c, err := newClient(socket, t.helloTo(t.self))
		if err != nil {
			return false
		}
		defer c.close()
		_, err = c.openAccepted(ctx)
		return err == nil
	})
}

// announcements holds what other nodes have announced. Each lasts as long as
// the stream that brought it, so nobody dials for a node that is down.
type announcements struct {
	mu   sync.Mutex
	open []*announcement // oldest first
}

type announcement struct {
	from raftimpl.NodeID
	urls []*url.URL
}

// add takes the announcement of the stream that ctx belongs to.
func (a *announcements) add(ctx context.Context, from raftimpl.NodeID) (withdraw func()) {
	added := &announcement{from: from}
	remote, _ := grpcpeer.FromContext(ctx)
	for _, text := range boundURLs(metadata.ValueFromIncomingContext(ctx, announcementKey)) {
		u, err := url.Parse(text)
		if err != nil {
			continue
		}
		if source, ok := remote.Addr.(*net.TCPAddr); ok && net.ParseIP(u.Hostname()).IsUnspecified() {
			u.Host = net.JoinHostPort(source.IP.String(), u.Port())
		}
		added.urls = append(added.urls, u)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.open = append(a.open, added)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.open = slices.DeleteFunc(a.open, func(other *announcement) bool { return other == added })
	}
}

// fallbacks returns the URLs that a node has last announced and that are worth
// trying after its recorded ones. Each is https or has a recorded URL's scheme,
// so an announcement cannot take TLS off a connection.
func (a *announcements) fallbacks(node raftimpl.NodeID, recorded []string) (urls []string) {
	schemes := []string{"https"}
	for _, text := range recorded {
		if u, err := url.Parse(text); err == nil {
			schemes = append(schemes, u.Scheme)
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, latest := range slices.Backward(a.open) {
		if latest.from != node {
			continue
		}
		for _, u := range latest.urls {
			if slices.Contains(schemes, u.Scheme) && !slices.Contains(recorded, u.String()) {
				urls = append(urls, u.String())
			}
		}
		break
	}
	return urls
}
