package multiregion

import (
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	shipTick = 20 * time.Millisecond
	// A round of shipments is followed by a pause, so that batches are large:
	// the longest of shipPause, pausePerRegion for each region it reached, and
	// pausePerWrite for each write in the tail, all of which a round looks at.
	shipPause      = 100 * time.Millisecond
	pausePerRegion = 3 * time.Millisecond
	pausePerWrite  = time.Microsecond
	// urgentTail is the memory of the tail from which the regions do not lengthen the pause.
	urgentTail   = 32 << 20
	maxShipments = 32
	retryPause   = 100 * time.Millisecond
)

// Journal is what the journal's leader offers to the work that it runs.
type Journal interface {
	// Ledger returns the committed ledger, which does not change, and the watermark that would leave nothing to ship.
	Ledger() (*Ledger, Watermark)
	// Log proposes an update, and runs applied once Ledger shows it. If the
	// leadership ends first, the update may be lost and applied never runs.
	Log(u Update, applied func())
	// Members returns the journal's members.
	Members() []Member
	// Joined says that a member has its replicas, and Drained that it has none
	// left. They are repeated until Members shows their effect.
	Joined(Member)
	Drained(raftimpl.NodeID)
	// Corrupt raises that alarm for a node, unless it is raised.
	Corrupt(raftimpl.NodeID)
	// RaiseShortage raises NOSPACE for each node, unless it is raised. ClearShortage
	// clears the alarms that were raised that way, but for those of some nodes.
	RaiseShortage([]raftimpl.NodeID)
	ClearShortage(except []raftimpl.NodeID)
	// OutOfSpace reports whether NOSPACE is raised, for any cause.
	OutOfSpace() bool
	// HandOver starts to give the journal's lead to another member.
	HandOver(to raftimpl.NodeID)
	// Format returns the one that the journal has recorded.
	Format() wire.Format
	// Upgrade records a later format, unless the journal has a member besides the nodes that are able to read it.
	Upgrade(to wire.Format, able []raftimpl.NodeID)
}

// Shipper sends the tail to the regions, for one term of the journal's leader.
// It keeps no progress of its own: each batch starts at the logged watermarks, and
// a region skips what it already holds. It lives on the loop.
type Shipper struct {
	env     Env
	router  *Router
	journal Journal
	stopped bool

	round []*Descriptor // still to be shipped to
	// The last round began then, toward that watermark, with so many regions.
	lastRound   time.Time
	lastGoal    Watermark
	lastRegions int
	reached     Watermark // the compaction and safe point that every region has been seen to have

	shipping map[RegionID]bool // until the watermark is logged, or the pause after a failure is over
	active   int
	crowded  crowding
}

// StartShipper ships until Stop.
func StartShipper(router *Router, journal Journal) *Shipper {
	s := &Shipper{env: router.node.env, router: router, journal: journal, lastGoal: firstWatermark, reached: firstWatermark, shipping: map[RegionID]bool{}}
	s.schedule()
	return s
}

// Stop ends the shipper with its term.
func (s *Shipper) Stop() { s.stopped = true }

// HasRoom reports whether the tail can take a write to the spans for which touches holds.
func (s *Shipper) HasRoom(w Weight, touches func(mvcc.Span) bool) bool {
	ledger, _ := s.journal.Ledger()
	return s.crowded.hasRoom(ledger.Tail.Memory(), w, touches)
}

func (s *Shipper) schedule() {
	s.env.Loop.After(shipTick, func() {
		if !s.stopped {
			s.tick()
		}
	})
}

func (s *Shipper) tick() {
	ledger, goal := s.journal.Ledger()
	pause := max(shipPause, time.Duration(ledger.Tail.Len())*pausePerWrite)
	if goal.Compacted > s.lastGoal.Compacted {
		pause = 0
	} else if ledger.Tail.Memory() < urgentTail {
		pause = max(pause, time.Duration(s.lastRegions)*pausePerRegion)
	}
	compacting := goal.Compacted > s.reached.Compacted || goal.SafePoint > s.reached.SafePoint
	now := s.env.Loop.Now()
	if len(s.round) > 0 || now.Sub(s.lastRound) < pause || (!compacting && ledger.Tail.Memory() == 0 && len(s.crowded) == 0) {
		s.schedule()
		return
	}

	var written []backlog
	var uncompacted []*Descriptor
	s.env.Loop.Go(func() {
		if written = ledger.backlogs(); compacting {
			uncompacted = ledger.regionsBelow(goal)
		}
	}, func() {
		if len(uncompacted) == 0 {
			s.reached = goal
		}
		s.lastRound, s.lastGoal = now, goal
		if !s.stopped {
			s.startRound(written, uncompacted)
			s.schedule()
		}
	})
}

func (s *Shipper) startRound(written []backlog, uncompacted []*Descriptor) {
	s.crowded = nil
	for _, b := range written {
		s.crowded.note(b)
		s.add(b.region)
	}
	for _, d := range uncompacted {
		s.add(d)
	}
	s.lastRegions = len(s.round)
	s.launch()
}

func (s *Shipper) add(d *Descriptor) {
	if !s.shipping[d.ID] {
		s.round, s.shipping[d.ID] = append(s.round, d), true
	}
}

// shipNow does not wait for the next round.
func (s *Shipper) shipNow(d *Descriptor) {
	s.add(d)
	s.launch()
}

func (s *Shipper) launch() {
	for ; len(s.round) > 0 && s.active < maxShipments; s.round = s.round[1:] {
		s.active++
		s.ship(s.round[0])
	}
}

func (s *Shipper) ship(region *Descriptor) {
	ledger, goal := s.journal.Ledger()
	if _, now := ledger.directory.At(region.Span.Start); now.ID == region.ID {
		region = now
	}
	var (
		data      wire.Writer
		watermark Watermark
		waiting   int64
	)
	s.env.Loop.Go(func() {
		var b *batch
		b, waiting = ledger.nextBatch(region, goal)
		watermark, data = b.to, encodeCommand(b)
	}, func() {
		if s.stopped {
			return
		}
		s.crowded.note(backlog{region, waiting})
		s.router.deliver(region, data, func(res result) { s.shipped(region, watermark, watermark != goal, res) })
	})
}

func (s *Shipper) shipped(region *Descriptor, watermark Watermark, more bool, res result) {
	if s.stopped {
		return
	}
	s.active--
	release := func() { delete(s.shipping, region.ID) }
	switch ledger, _ := s.journal.Ledger(); {
	case res.fate == done:
		s.journal.Log(watermarkUpdate{region.Span, receipt{watermark, region.ID, res.at}}, func() {
			if release(); more {
				s.shipNow(region)
			}
		})
	case slices.ContainsFunc(res.regions, ledger.isNews):
		s.journal.Log(directoryUpdate(res.regions), release)
	default:
		s.env.Loop.After(retryPause, release)
	}
	s.launch()
}
