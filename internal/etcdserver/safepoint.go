package etcdserver

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/leader"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	holdTick = time.Second
	// hurryPatience bounds each wait of hurrySafePoint, which is only a favour.
	hurryPatience = time.Second
)

// holdSafePoint keeps the cluster from discarding the versions that a read at safe point sees, until release.
func (a access) holdSafePoint(safePoint mvcc.Revision) (release func()) {
	a.env.Loop.Post(func() {
		a.heldSafePoints = append(a.heldSafePoints, safePoint)
		a.announceSafePoint(0)
	})
	return func() {
		a.env.Loop.Post(func() {
			i := slices.Index(a.heldSafePoints, safePoint)
			a.heldSafePoints = slices.Delete(a.heldSafePoints, i, i+1)
			a.announceSafePoint(0)
		})
	}
}

func (c *core) announceSafePoint(unused mvcc.Revision) {
	c.leader.AnnounceSafePoint(leader.SafePointNotice{Held: slices.Min(append(c.heldSafePoints, leader.Unheld)), Unused: unused})
}

func (c *core) repeatHolds() {
	if len(c.heldSafePoints) > 0 {
		c.announceSafePoint(0)
	}
}

// hurrySafePoint has the compacted versions discarded now, if every member says
// that it is done with them. Otherwise they go when their time is up.
func (a access) hurrySafePoint(ctx context.Context) error {
	view := a.journal.View()
	safePoint := view.Discardable()
	if safePoint <= view.SafePoint {
		return nil
	}
	brief, cancel := context.WithTimeout(ctx, 2*hurryPatience)
	defer cancel()
	var w wire.Writer
	w.Uint(uint64(view.Applied.Index))
	for _, m := range view.Members {
		if _, err := a.env.Network.Call(brief, m.ID, channel.AwaitRequests, w); err != nil {
			return ctx.Err()
		}
	}
	a.env.Loop.Post(func() { a.announceSafePoint(safePoint) })
	_ = a.await(brief, func() bool { return a.journal.View().SafePoint >= safePoint }) // a hold may outlast the wait
	return ctx.Err()
}

// serveOutlast answers once this member has applied an entry, and finished all requests from before it.
func (a access) serveOutlast(ctx context.Context, request []byte) ([]byte, error) {
	// A paused member will not apply it, but it has no requests either, unless it is making a backup.
	if a.regions.Shortage().Serving().Err() != nil && a.underWay.isZero() {
		return nil, nil
	}
	index := raftimpl.Index(wire.NewReader(request).Uint())
	if err := a.await(ctx, func() bool { return a.journal.View().Applied.Index >= index }); err != nil {
		return nil, err
	}
	for half := range int32(2) {
		a.underWay.joins.Store(1 - half)
		if err := a.await(ctx, func() bool { return a.underWay.halves[half].Load() == 0 }); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// requestCount counts the requests that may yet read keys. New ones join one
// half, so the other empties even under load.
type requestCount struct {
	joins  atomic.Int32
	halves [2]atomic.Int64
}

type countedRequest struct{ half *atomic.Int64 }

func (c *requestCount) begin() countedRequest {
	half := &c.halves[c.joins.Load()]
	half.Add(1)
	return countedRequest{half}
}

func (c *requestCount) isZero() bool { return c.halves[0].Load() == 0 && c.halves[1].Load() == 0 }

func (r countedRequest) end() { r.half.Add(-1) }
