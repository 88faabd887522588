// Package placement is the placement driver, which runs on the journal's leader.
// It polls the nodes, has package plan decide what to do, and carries that out:
// it splits, merges and moves regions, and adds and removes stores. It also takes
// an operator's requests for those. It reaches replicas only by messages, and the
// journal only through the interfaces in Journal.
package placement

import (
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// keptEvents is more events than an operator can follow between two looks.
const keptEvents = 100

// Network carries polls and their replies. A peer.Network is one.
type Network interface {
	Send(to raftimpl.NodeID, ch channel.ID, payload []byte)
	Handle(ch channel.ID, step func(from raftimpl.NodeID, payload []byte))
}

// Heartbeats is what this node has learned of the others from their heartbeats. A host.Host is one.
type Heartbeats interface {
	Alive(raftimpl.NodeID) bool
	Space(raftimpl.NodeID) raftimpl.Space
	// OnSpace names the step that runs whenever a node's Space has changed.
	OnSpace(step func())
}

// Router takes commands to their regions. A shipper.Router is one.
type Router interface {
	Send(region *multiregion.Descriptor, command []byte, done func(multiregion.Result))
	Forget(multiregion.RegionID)
}

// Config is what a member's drivers use, in all their terms.
type Config struct {
	Self            raftimpl.NodeID
	Loop            loop.Loop
	Network         Network
	Heartbeats      Heartbeats
	Router          Router
	Rand            *rand.Rand
	Logger          *slog.Logger
	Trace           trace.Tracer
	ElectionTimeout time.Duration
	Policy          plan.Policy
}

// Service starts a Driver for each term that this member leads, and passes the
// nodes' messages to the one that runs. It lives on the loop.
type Service struct {
	config Config
	// driver is nil unless this member leads the journal.
	driver *Driver
	events eventLog
}

// NewService is called once for a member, before its loop runs.
func NewService(config Config) *Service {
	s := &Service{config: config}
	config.Network.Handle(channel.Report, func(from raftimpl.NodeID, payload []byte) {
		if s.driver != nil {
			s.driver.poller.handleReply(from, payload)
		}
	})
	config.Network.Handle(channel.Format, func(from raftimpl.NodeID, payload []byte) {
		if s.driver != nil {
			s.driver.upgrader.handleFormat(from, payload)
		}
	})
	config.Heartbeats.OnSpace(func() {
		// This does not wait for the driver's next tick, because writes go on until it acts.
		if s.driver != nil {
			s.driver.poller.refresh()
			s.driver.space.review()
		}
	})
	return s
}

// StartDriver starts the driver for a term, which runs until its Stop. The journal
// must have applied all earlier terms. shipNow has a region sent a batch at once.
func (s *Service) StartDriver(term raftimpl.Term, journal Journal, shipNow func(*multiregion.Descriptor)) *Driver {
	d := newDriver(&s.config, term, journal, shipNow, &s.events)
	d.onStop = func() { s.driver = nil }
	s.driver = d
	d.start()
	return d
}

// Operations counts what the drivers have completed on this member since its process started.
func (s *Service) Operations() multiregion.Operations { return s.events.counts }

// eventLog records the operations that have ended. It outlasts a driver's term, but not its process.
type eventLog struct {
	counts multiregion.Operations
	// recent has the last keptEvents, oldest first.
	recent []multiregion.Event
}

func (l *eventLog) add(e multiregion.Event) {
	switch e.Kind {
	case multiregion.EventSplit:
		l.counts.Splits++
	case multiregion.EventMerge:
		l.counts.Merges++
	case multiregion.EventRollback:
		l.counts.Rollbacks++
	case multiregion.EventMove:
		l.counts.Moves++
	}
	l.recent = append(l.recent[max(0, len(l.recent)+1-keptEvents):], e)
}
