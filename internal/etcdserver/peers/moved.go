package peers

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// contactTimeouts is how many election timeouts a node that has just started
// gives the others to reach it, before it suspects its own address.
const contactTimeouts = 3

// URLCheck warns the operator of a node that was restarted at other peer URLs than the cluster has for it.
type URLCheck struct {
	Self raftimpl.NodeID
	// IsReachableAt reports whether this node itself answers at one of some URLs.
	IsReachableAt   func(ctx context.Context, urls []string) bool
	ElectionTimeout time.Duration
	Logger          *slog.Logger
}

// CheckMember compares a member's advertised URLs with those in its journal. The
// others reach it either way, since it announces where it is. The check waits until
// the member is ready, as the record may have been updated while the member was
// down. If that takes long, it also looks once before.
func (c URLCheck) CheckMember(ctx context.Context, advertised []string, view func() *journal.View, ready <-chan struct{}) {
	select {
	case <-ready:
	case <-ctx.Done():
		return
	case <-time.After(contactTimeouts * c.ElectionTimeout):
		if c.warnIfMoved(ctx, advertised, view(), false) {
			return
		}
	}
	select {
	case <-ready:
		c.warnIfMoved(ctx, advertised, view(), true)
	case <-ctx.Done():
	}
}

func (c URLCheck) warnIfMoved(ctx context.Context, advertised []string, v *journal.View, ready bool) (moved bool) {
	self, known := v.Member(c.Self)
	same := bootstrap.SameURLs(self.PeerURLs, advertised)
	// While a recorded URL works, the flag may only be spelt differently, or may have been
	// left out since it counts only for a first start. Its value would then be bad advice.
	if !known || same && ready || c.IsReachableAt(ctx, self.PeerURLs) || ctx.Err() != nil {
		return false
	}
	log := c.Logger.With("recorded-peer-urls", self.PeerURLs, "advertised-peer-urls", advertised)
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

// CheckStore compares the URLs that a store listens on with those that a member lists for it
// among nodes. It warns, and returns true, if no poll has come and the recorded URLs do not work.
func (c URLCheck) CheckStore(ctx context.Context, listening []string, nodes []multiregion.Address, polled func() bool) (moved bool) {
	i := slices.IndexFunc(nodes, func(a multiregion.Address) bool { return a.ID == c.Self })
	if i < 0 || bootstrap.SameURLs(nodes[i].PeerURLs, listening) {
		return false
	}
	select {
	case <-time.After(contactTimeouts * c.ElectionTimeout):
	case <-ctx.Done():
	}
	// The URLs also differ for a store that listens on every address, or behind a proxy.
	if polled() || c.IsReachableAt(ctx, nodes[i].PeerURLs) || ctx.Err() != nil {
		return false
	}
	c.Logger.Warn("this store is not at the peer URLs that the cluster has for it; correct --listen-peer-urls, "+
		"or run the command and add the store anew with hmetcd store add",
		"recorded-peer-urls", nodes[i].PeerURLs, "listen-peer-urls", listening, "command", "hmetcd store remove "+c.Self.String())
	return true
}
