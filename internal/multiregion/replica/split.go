package replica

import (
	"bytes"
	"errors"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// pendingSplit is a request for a split that waits for its key.
type pendingSplit struct {
	command multiregion.Split
	caller  caller
}

// proposeSplit logs a split. If the request has no key, it first finds the region's middle.
func proposeSplit(p *proposer, who caller, c multiregion.Split) {
	switch {
	case len(c.Key) > 0:
		p.log(who, multiregion.EncodeCommand(c))
	case c.Epoch != p.replica.state.Epoch:
		p.replyWith(who, multiregion.ResultRefused)
	case p.split == nil:
		p.split = &pendingSplit{c, who}
		splitInTheMiddle(p)
	case p.split.command.Epoch == c.Epoch:
		// A long search outlasts the attempt that began it, so the latest attempt gets its result.
		p.split = &pendingSplit{c, who}
	default:
		p.replyWith(who, multiregion.ResultUndecided)
	}
}

// splitInTheMiddle finds the key for p.split in a job, and then logs it. A search that meets damage finds no key.
func splitInTheMiddle(p *proposer) {
	config, subranges := p.replica.config, p.replica.state.subranges
	var key []byte
	config.FlushTracker.Run("finding a region's middle", func() (err error) {
		if key, err = subranges.Middle(config.Data.Store()); errors.Is(err, mvcc.ErrDamaged) {
			key, err = nil, nil
		}
		return err
	}, func() {
		request := p.split
		p.split = nil
		if len(key) == 0 {
			p.replyWith(request.caller, multiregion.ResultIndivisible)
			return
		}
		request.command.Key = key
		p.log(request.caller, multiregion.EncodeCommand(request.command))
	})
}

// applySplit gives the keys from c.Key on to a new replica. No data moves: both
// halves go on using the same generation, and their states are stored in one write.
func applySplit(r *replica, c multiregion.Split, at raftimpl.Position) {
	s := r.state
	if c.Epoch != s.Epoch || s.merge != 0 || !s.Span.Contains(c.Key) || bytes.Equal(c.Key, s.Span.Start) {
		r.skip(at, multiregion.ResultRefused)
		return
	}
	left := s.nextEpoch(at)
	left.Epoch.Version++
	left.SplitAt = c.At
	right := left.nextEpoch(multiregion.Origin)
	right.ID = c.Child
	left.Span.End, right.Span.Start = c.Key, c.Key

	// Neither half can merge or move before a restart would find both, so the store is flushed early.
	r.lastSplit = at.Index
	r.config.FlushTracker.FlushSoon()

	t := transition{next: left, event: trace.ReplicaSplit, child: right.Descriptor}
	child := reserveChild(r.registry, c.Child, s.serial)
	if child == nil {
		t.flushed = func() { r.registry.erase(right) }
	} else {
		var releaseSafePoint func()
		t.stored = func() {
			releaseSafePoint = r.config.FlushTracker.Hold(right.subranges.SafePoint())
			initializeChild(child, right, r.leads())
		}
		t.flushed = func() { child.markDurable(multiregion.Origin.Index, releaseSafePoint) }
	}
	data := r.config.Data
	r.persist(t, func() (_ engine.Ticket, err error) {
		if left.subranges, right.subranges, err = local.Divide(data, s.subranges, c.Key); err != nil {
			return 0, err
		}
		if child == nil {
			return data.Store().SetRecords(left.record())
		}
		return data.Store().SetRecords(left.record(), right.record())
	})
}

// reserveChild returns the replica that a split is to give its state, and marks
// it busy. It may have been running without a state, and have voted. The result
// is nil if the child has come here by snapshot meanwhile, or has come and gone.
// The parent's data for the child's keys is then out of date.
func reserveChild(g *registry, id multiregion.RegionID, serial raftimpl.Serial) *replica {
	child := g.replicas[id]
	if child == nil && serial >= g.tombstones[id] {
		child = g.start(id, serial, nil)
	}
	if child == nil || child.serial != serial || child.state != nil || child.busy {
		return nil
	}
	child.busy = true
	return child
}

// initializeChild gives a reserved child its first state. On the node that leads
// the parent it campaigns at once, so that the new region need not wait for an election timeout.
func initializeChild(child *replica, s *state, campaign bool) {
	child.busy = false
	child.registry.publish(child, s)
	child.group.Initialize(s.progress())
	if campaign {
		child.group.Campaign()
	}
}
