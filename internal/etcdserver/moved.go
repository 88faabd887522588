package etcdserver

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
)

// contactTimeouts is how many election timeouts a node that has just started
// gives the others to reach it, before it suspects its own address.
const contactTimeouts = 3

// checkPeerURLs warns if this member was restarted at other peer URLs than the
// cluster has for it. The others reach it all the same, at the URLs that it
// announces. It waits until the member has caught up, since the record may have
// been updated while the member was down, but also looks once if that takes long.
func (m *Member) checkPeerURLs() {
	select {
	case <-m.ready:
	case <-m.stopping.Done():
		return
	case <-time.After(contactTimeouts * m.config.ElectionTimeout):
		if m.warnIfMoved(false) {
			return
		}
	}
	select {
	case <-m.ready:
		m.warnIfMoved(true)
	case <-m.stopping.Done():
	}
}

func (m *Member) warnIfMoved(ready bool) (moved bool) {
	self, known := m.access.journal.View().Member(m.identity.Node)
	advertised := m.config.PeerURLs
	same := sameURLs(self.PeerURLs, advertised)
	// While a recorded URL works, the flag may only be spelt differently, or be left
	// out as one that counts for a first start. Its value is then no advice.
	if !known || same && ready || m.transport.IsReachableAt(m.stopping, self.PeerURLs) || m.stopping.Err() != nil {
		return false
	}
	log := m.env.Logger.With("recorded-peer-urls", self.PeerURLs, "advertised-peer-urls", advertised)
	if same {
		log.Warn("this member cannot reach itself at its peer URLs; check them against --listen-peer-urls")
		return false
	}
	log.Warn("this member is not at the peer URLs that the cluster has for it; check --initial-advertise-peer-urls, and run the command",
		"command", fmt.Sprintf("etcdctl member update %s --peer-urls=%s", self.ID, urlArgument(advertised)))
	return true
}

// urlArgument spells URLs as one word for a shell, to which an IPv6 address's brackets are a pattern.
func urlArgument(urls []string) string {
	list := strings.Join(urls, ",")
	isSpecial := func(r rune) bool { return r > 'z' || strings.ContainsRune(" !\"#$&'()*;<>?[\\]^`", r) }
	if !strings.ContainsFunc(list, isSpecial) {
		return list
	}
	return "'" + strings.ReplaceAll(list, "'", `'\''`) + "'"
}

// CheckPeerURLs is given the cluster's nodes, as a member lists them. A store
// learns of the others only when it is polled, so one that was restarted at
// another address would wait for ever. It then dials them first, announces
// where it listens, and warns.
func (s *Store) CheckPeerURLs(ctx context.Context, nodes []multiregion.Address, listening []string) {
	i := slices.IndexFunc(nodes, func(a multiregion.Address) bool { return a.ID == s.identity.Node })
	if i < 0 || sameURLs(nodes[i].PeerURLs, listening) {
		return
	}
	select {
	case <-time.After(contactTimeouts * s.config.ElectionTimeout):
	case <-ctx.Done():
	}
	// The URLs also differ for a store that listens on every address, or behind a proxy.
	if s.polled.Load() != nil || s.transport.IsReachableAt(ctx, nodes[i].PeerURLs) || ctx.Err() != nil {
		return
	}
	s.env.Logger.Warn("this store is not at the peer URLs that the cluster has for it; correct --listen-peer-urls, "+
		"or run the command and add the store anew with hmetcd store add",
		"recorded-peer-urls", nodes[i].PeerURLs, "listen-peer-urls", listening, "command", "hmetcd store remove "+s.identity.Node.String())
	s.transport.Announce(listening)
	s.loop.Post(func() {
		if s.polled.Load() == nil {
			s.meet(nodes)
		}
	})
}
