package service

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// CorruptCheck is --initial-corrupt-check: it compares the hash of this member's
// keys with the other members' hashes. Every member answers the others' checks.
type CorruptCheck struct {
	hashes *Hashes
	waiter *request.Waiter
	config CorruptCheckConfig
}

// CorruptCheckConfig is what CorruptCheck needs besides the hashes.
type CorruptCheckConfig struct {
	Self    raftimpl.NodeID
	Network peer.Network
	// Scrub runs on the loop. It checks this node's store for damage, and then runs done.
	Scrub func(done func())
	// Grace limits the wait for the other members' hashes. They get twice the time
	// that this member took for its own, and Grace on top of that.
	Grace  time.Duration
	Logger *slog.Logger
}

// NewCorruptCheck is called before the loop runs.
func NewCorruptCheck(h *Hashes, w *request.Waiter, c CorruptCheckConfig) *CorruptCheck {
	check := &CorruptCheck{hashes: h, waiter: w, config: c}
	c.Network.Serve(channel.Hash, check.serve)
	return check
}

// Run fails unless most of the members that answer have the same keys as this one.
// If they differ it scrubs the store and compares again, since damage is no reason
// to fail: once damage has been found, reads go to other replicas.
func (c *CorruptCheck) Run(ctx context.Context) error {
	rev, sums := c.collect(ctx)
	if slices.Contains(dissenters(sums), c.config.Self) {
		scrubbed := make(chan struct{})
		c.waiter.Post(func() { c.config.Scrub(func() { close(scrubbed) }) })
		if err := c.waiter.Wait(ctx, scrubbed); err != nil {
			return err
		}
		rev, sums = c.collect(ctx)
		if slices.Contains(dissenters(sums), c.config.Self) {
			return fmt.Errorf("found data inconsistency with peers: at revision %d the members' hashes are %v; replace the member that is wrong", rev, sums)
		}
	}
	c.config.Logger.Info("initial corruption checking passed; no corruption", "revision", rev, "members", len(sums))
	return ctx.Err()
}

// collect returns this member's revision, and the hash at that revision of each member that can give one.
func (c *CorruptCheck) collect(ctx context.Context) (mvcc.Revision, map[raftimpl.NodeID]uint32) {
	view := c.hashes.views.Latest()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var question wire.Writer
	view.Revision.Encode(&question)

	var mu sync.Mutex
	var asking sync.WaitGroup
	sums, began := map[raftimpl.NodeID]uint32{}, time.Now()
	for _, m := range view.Members {
		asking.Go(func() {
			answer, err := c.config.Network.Call(ctx, m.ID, channel.Hash, question)
			if m.ID == c.config.Self {
				// The others get as long again, plus Grace, so that one that hangs cannot block this member's start.
				time.AfterFunc(time.Since(began)+c.config.Grace, cancel)
			}
			if err != nil {
				c.config.Logger.Warn("left a member out of the comparison of hashes", "member", m.ID, "cause", err)
				return
			}
			mu.Lock()
			defer mu.Unlock()
			sums[m.ID] = uint32(wire.NewReader(answer).Uint())
		})
	}
	asking.Wait()
	return view.Revision, sums
}

// serve answers with this member's hash at a revision, once it has applied that revision.
func (c *CorruptCheck) serve(ctx context.Context, question []byte) ([]byte, error) {
	rev := mvcc.DecodeRevision(wire.NewReader(question))
	if err := c.waiter.Until(ctx, func() bool { return c.hashes.views.Latest().Revision >= rev }); err != nil {
		return nil, err
	}
	sum, err := c.hashes.at(ctx, rev)
	var answer wire.Writer
	answer.Uint(uint64(sum))
	return answer, err
}

// dissenters returns the members whose hash is not the majority's, or all that answered if no hash has a majority.
func dissenters(sums map[raftimpl.NodeID]uint32) []raftimpl.NodeID {
	votes := map[uint32]int{}
	for _, sum := range sums {
		votes[sum]++
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(sums)), func(id raftimpl.NodeID) bool { return 2*votes[sums[id]] > len(sums) })
}
