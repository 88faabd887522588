package retention

import (
	"context"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// releaseTimeout limits an attempt to move the safe point early. If that fails, it still moves when its time comes.
const releaseTimeout = 2 * time.Second

// Releaser has compacted versions discarded early. They are normally kept for a
// while, since a request that is under way may still need them for its response.
// So the Releaser asks every member to wait until its older requests have ended.
type Releaser struct {
	holds    *Holds
	waiter   *request.Waiter
	views    *request.Views
	inFlight *request.InFlight
	network  peer.Network
	// paused reports whether this member has paused for lack of space.
	paused func() bool
}

// NewReleaser is called before the loop runs, and answers the other members' calls from then on.
func NewReleaser(p request.Path, holds *Holds, network peer.Network, paused func() bool) *Releaser {
	r := &Releaser{holds: holds, waiter: p.Waiter, views: p.Views, inFlight: p.InFlight, network: network, paused: paused}
	network.Serve(channel.AwaitRequests, r.serveAwaitRequests)
	return r
}

// Release moves the safe point up to the compaction now, if every member says that
// it is done with the versions below. It fails only if ctx ends.
func (r *Releaser) Release(ctx context.Context) error {
	view := r.views.Latest()
	target := view.Discardable()
	if target <= view.SafePoint {
		return nil
	}
	brief, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	var question wire.Writer
	question.Uint(uint64(view.Applied.Index))
	for _, m := range view.Members {
		if _, err := r.network.Call(brief, m.ID, channel.AwaitRequests, question); err != nil {
			return ctx.Err()
		}
	}
	r.waiter.Post(func() { r.holds.notify(target) })
	_ = r.waiter.Until(brief, func() bool { return r.views.Latest().SafePoint >= target }) // A hold may outlast the wait.
	return ctx.Err()
}

// serveAwaitRequests answers once this member has applied an entry, and has finished all requests from before that.
func (r *Releaser) serveAwaitRequests(ctx context.Context, question []byte) ([]byte, error) {
	// A paused member will not apply the entry. But it has no requests either, unless it is taking a snapshot.
	if r.paused() && r.inFlight.IsZero() {
		return nil, nil
	}
	index := raftimpl.Index(wire.NewReader(question).Uint())
	if err := r.waiter.Until(ctx, func() bool { return r.views.Latest().Applied.Index >= index }); err != nil {
		return nil, err
	}
	return nil, r.inFlight.Drain(ctx, r.waiter)
}
