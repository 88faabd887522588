package sequencer

import (
	"context"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Config is what a member needs to lead.
type Config struct {
	Env multiregion.Env
	// Stopping ends the reads from other nodes when the member stops.
	Stopping context.Context
	Journal  *journal.Journal
	Regions  *multiregion.Node
	Router   *multiregion.Router
	Timers   *lease.Timers
	// QuotaBytes limits the journal's Size, if it is positive.
	QuotaBytes  int64
	MaxLearners int
	Placement   multiregion.Placement
}

// Intake takes every member's requests. It runs a sequencer for each term that
// this member leads, and otherwise answers with a hint. It lives on the loop.
type Intake struct {
	config     Config
	safePoints safePoints
	current    *sequencer // nil unless this member leads
}

// NewIntake is called before the loop runs.
func NewIntake(c Config) *Intake {
	in := &Intake{config: c, safePoints: safePoints{holds: map[raftimpl.NodeID]safePointSince{}}}
	c.Env.Network.Handle(channel.SafePoint, in.handleSafePoint)
	c.Env.Network.Handle(channel.Requests, in.handleRequests)
	return in
}

// StatusChanged starts or ends a sequencer. What one had not proposed goes
// with it, and the senders send it to the next.
func (in *Intake) StatusChanged(s host.Status) {
	leads := s.Leader == in.config.Env.Self
	if in.current != nil && (!leads || in.current.term != s.Term) {
		in.current.stop()
		in.current = nil
	}
	if leads && in.current == nil {
		in.current = newSequencer(in.config, s.Term, &in.safePoints)
	}
	in.Applied()
}

// Applied is told when the journal has a new view.
func (in *Intake) Applied() {
	in.safePoints.note(in.config.Env.Loop.Now(), &in.config.Journal.View().Summary)
	if in.current != nil {
		in.current.applied()
	}
}

// Driver returns the placement driver, or nil if this member does not run it.
func (in *Intake) Driver() *multiregion.Driver {
	if in.current == nil {
		return nil
	}
	return in.current.driver
}

func (in *Intake) take(req request) {
	if in.current != nil {
		in.current.take(req)
	}
}

func (in *Intake) handleRequests(from raftimpl.NodeID, payload []byte) {
	if in.current == nil {
		status := in.config.Journal.Group().Status()
		var hint wire.Writer
		hint.Uint(uint64(status.Term))
		hint.Uint(uint64(status.Leader))
		in.config.Env.Network.Send(from, channel.Hint, hint)
		return
	}
	for r := wire.NewReader(payload); r.More(); {
		req, ok := decodeRequest(r, in.current.hasTaken)
		if !ok {
			in.config.Env.Logger.Warn("dropped malformed forwarded requests", "from", from)
			return
		}
		in.current.take(req)
	}
}
