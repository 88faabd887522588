// Package leader runs what only the journal's leader does. For each term that
// this member leads, it starts the sequencer, the shipper and the placement
// driver, and it stops them when the term ends.
//
// It also owns the decisions that no client asks for. Time calls for some: the
// expiry of leases, forgetting old request IDs, and advancing the GC safe point.
// The placement driver calls for the others: alarms, the format upgrade, and the
// end of a member's joining or leaving. Each is an ordinary record, which the
// sequencer orders with the writes. The package evaluates no client's request,
// and does not know how regions are placed.
package leader

import (
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/etcdserver/sequencer"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement"
	"github.com/hmetcd/hmetcd/internal/multiregion/shipper"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/trace"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Nodes is what the Raft host has learned of the cluster's nodes from their heartbeats.
type Nodes interface {
	Alive(raftimpl.NodeID) bool
	Space(raftimpl.NodeID) raftimpl.Space
}

// Config is what a member needs in order to lead.
type Config struct {
	Self            raftimpl.NodeID
	Loop            loop.Loop
	Network         peer.Network
	Nodes           Nodes
	ElectionTimeout time.Duration
	// Rand may be used only in steps.
	Rand   *rand.Rand
	Logger *slog.Logger
	Trace  trace.Tracer
	// Fail stops the member, which cannot go on safely.
	Fail func(error)

	Journal     *journal.Journal
	LeaseTimers *lease.Timers

	// Readers and Limits are for the sequencer.
	Readers sequencer.Readers
	Limits  sequencer.Limits
	// Router and Placement are for the shipper and the placement driver.
	Router    *shipper.Router
	Placement *placement.Service
}

// Supervisor runs on every member and follows the journal's elections. While
// this member leads, it has a term, and passes the forwarded writes of all members
// to that term's sequencer. Otherwise it answers them with a hint of who leads.
//
// A Supervisor lives on the loop.
type Supervisor struct {
	config Config
	// safePoints outlasts terms, so that an election does not restart its waits.
	safePoints *safePointTracker
	// term is nil unless this member leads.
	term *term
}

// NewSupervisor must be called before the loop runs.
func NewSupervisor(c Config) *Supervisor {
	s := &Supervisor{config: c, safePoints: newSafePointTracker()}
	c.Network.Handle(channel.SafePoint, s.handleSafePointNotice)
	c.Network.Handle(channel.Requests, s.handleRequests)
	return s
}

// handleRequests receives a message of writes from another member's forwarder.
func (s *Supervisor) handleRequests(from raftimpl.NodeID, payload []byte) {
	if s.term == nil {
		status := s.config.Journal.Group().Status()
		s.config.Network.Send(from, channel.Hint, forwarder.Hint{Term: status.Term, Leader: status.Leader}.Encode())
		return
	}
	for r := wire.NewReader(payload); r.More(); {
		req, ok := forwarder.DecodeRequest(r, s.term.sequencer.Has)
		if !ok {
			s.config.Logger.Warn("dropped malformed forwarded requests", "from", from)
			return
		}
		s.term.sequencer.Receive(req)
	}
}

// Receive takes a write from this member's own forwarder. If this member does
// not lead, it drops the write, which the forwarder will send again.
func (s *Supervisor) Receive(req forwarder.Request) {
	if s.term != nil {
		s.term.sequencer.Receive(req)
	}
}

// StatusChanged ends the term that this member no longer leads, and begins the one that it now leads.
func (s *Supervisor) StatusChanged(status host.Status) {
	leads := status.Leader == s.config.Self
	if s.term != nil && (!leads || s.term.number != status.Term) {
		s.term.stop()
		s.term = nil
	}
	if leads && s.term == nil {
		s.term = newTerm(&s.config, status.Term, s.safePoints)
	}
	s.Applied()
}

// Applied must be called whenever the journal has applied entries.
func (s *Supervisor) Applied() {
	s.safePoints.noteCompaction(s.config.Loop.Now(), &s.config.Journal.View().Summary)
	if s.term != nil {
		s.term.applied()
	}
}

// Driver returns the placement driver. It is nil unless this member leads, and
// has applied an entry of its own term.
func (s *Supervisor) Driver() *placement.Driver {
	if s.term == nil {
		return nil
	}
	return s.term.driver
}

// AnnounceSafePoint sends a notice to every member, this one included, because any of them may lead next.
func (s *Supervisor) AnnounceSafePoint(n SafePointNotice) {
	payload := n.encode()
	for _, m := range s.config.Journal.View().Members {
		s.config.Network.Send(m.ID, channel.SafePoint, payload)
	}
}

func (s *Supervisor) handleSafePointNotice(from raftimpl.NodeID, payload []byte) {
	if n, err := decodeSafePointNotice(payload); err == nil {
		s.safePoints.noteNotice(s.config.Loop.Now(), from, n)
	}
}
