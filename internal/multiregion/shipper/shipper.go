// Package shipper sends the journal's committed changes from its tail to the
// regions, and gives the sequencer credit for as much as they can take. Its Router
// takes any command to a region's leader, and serves the placement driver too.
// It knows neither how the journal logs an update nor how a region applies a batch.
package shipper

import (
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

const (
	tickInterval = 20 * time.Millisecond
	// Rounds are spaced out, so that batches are large. The interval is the longest
	// of minRoundInterval, intervalPerRegion for each region that the last round
	// reached, and intervalPerWrite for each write in the tail, since a round looks at them all.
	minRoundInterval  = 100 * time.Millisecond
	intervalPerRegion = 3 * time.Millisecond
	intervalPerWrite  = time.Microsecond
	// A batch shares the WAL with the journal, whose writes wait behind it. So once the tail has
	// burstBytes, in writes of largeWrites on average, rounds follow one another at every tick.
	burstBytes  = 1 << 20
	largeWrites = 2 << 10
	// urgentTail is the memory of the tail from which the number of regions no longer lengthens the interval.
	urgentTail = 32 << 20
	// maxInFlight bounds the batches that are being built or sent at once.
	maxInFlight = 32
	// retryDelay is how long a region that did not take its batch is left out of new rounds.
	retryDelay = 100 * time.Millisecond
)

// Journal is what the shipper needs of the journal's leader.
type Journal interface {
	// Ledger returns the committed ledger, which does not change, and the watermark that would leave nothing to ship.
	Ledger() (*ledger.Ledger, multiregion.Watermark)
	// Log proposes an update, and runs applied once Ledger shows it. If the
	// leadership ends first, the update may be lost and applied never runs.
	Log(u ledger.Update, applied func())
}

// Sender takes commands to their regions. A Router is one.
type Sender interface {
	Send(region *multiregion.Descriptor, command []byte, done func(multiregion.Result))
}

// Shipper sends the tail to the regions, for one term of the journal's leader.
//
// It works in rounds. A round finds the regions that have something to take, and
// sends each one batch. When a region has committed its batch, the shipper logs
// the new watermark in the journal. It keeps no progress of its own: each batch
// starts at the logged watermarks, and a region skips what it holds already. So a
// new leader needs nothing from the old one. It lives on the loop.
type Shipper struct {
	loop    loop.Loop
	sender  Sender
	journal Journal
	stopped bool

	// lastRound is when the last round began, lastGoal the watermark that it aimed for, and lastRegions how many regions it had.
	lastRound   time.Time
	lastGoal    multiregion.Watermark
	lastRegions int
	// reached has the compaction point and the safe point that every region is known to have taken.
	reached multiregion.Watermark

	// queue has the regions that wait for one of the maxInFlight places.
	queue    []*multiregion.Descriptor
	inFlight int
	// shipping has each region from when it is queued until its watermark is
	// logged or its retryDelay is over. So a region has one batch at a time.
	shipping map[multiregion.RegionID]bool
	accounts accounts
}

// Start ships until Stop.
func Start(l loop.Loop, sender Sender, journal Journal) *Shipper {
	s := &Shipper{
		loop: l, sender: sender, journal: journal,
		lastGoal: multiregion.FirstWatermark, reached: multiregion.FirstWatermark,
		accounts: accounts{renewed: l.Now()},
		shipping: map[multiregion.RegionID]bool{},
	}
	s.scheduleTick()
	return s
}

// Stop ends the shipper with its term.
func (s *Shipper) Stop() { s.stopped = true }

// Credit says how much the tail can take of a write. touches reports whether the write has keys in a span.
func (s *Shipper) Credit(touches func(mvcc.Span) bool) multiregion.Credit {
	l, _ := s.journal.Ledger()
	return s.accounts.credit(l.Tail.Memory(), touches)
}

// Spend takes a write's bytes from the credit of each region that it touches, until that is next measured.
func (s *Shipper) Spend(bytes int64, touches func(mvcc.Span) bool) { s.accounts.spend(bytes, touches) }

// ShipNow sends a region a batch without waiting for the next round, unless one is on its way.
func (s *Shipper) ShipNow(region *multiregion.Descriptor) {
	s.enqueue(region)
	s.shipQueued()
}

func (s *Shipper) scheduleTick() {
	s.loop.After(tickInterval, func() {
		if !s.stopped {
			s.tick()
		}
	})
}

// tick starts a round if one is due. A job searches the ledger for the round's regions.
func (s *Shipper) tick() {
	l, goal := s.journal.Ledger()
	now := s.loop.Now()
	compacting := goal.Compacted > s.reached.Compacted || goal.SafePoint > s.reached.SafePoint
	idle := !compacting && l.Tail.Memory() == 0 && len(s.accounts.debts) == 0
	if idle || len(s.queue) > 0 || now.Sub(s.lastRound) < s.roundInterval(l.Tail, goal) {
		s.scheduleTick()
		return
	}

	var written []backlog
	var uncompacted []*multiregion.Descriptor
	s.loop.Go(func() {
		written = findBacklogs(l)
		if compacting {
			uncompacted = findUncompacted(l, goal)
		}
	}, func() {
		if len(uncompacted) == 0 {
			s.reached = goal
		}
		s.lastRound, s.lastGoal = now, goal
		if !s.stopped {
			s.startRound(written, uncompacted)
			s.scheduleTick()
		}
	})
}

func (s *Shipper) roundInterval(tail *mvcc.Tail, goal multiregion.Watermark) time.Duration {
	if goal.Compacted > s.lastGoal.Compacted {
		// A client may be waiting for a physical compaction.
		return 0
	}
	interval := max(minRoundInterval, time.Duration(tail.Len())*intervalPerWrite)
	if tail.Memory() >= largeWrites*int64(tail.Len()) && tail.Memory() >= burstBytes {
		interval = tickInterval
	}
	if tail.Memory() < urgentTail {
		interval = max(interval, time.Duration(s.lastRegions)*intervalPerRegion)
	}
	return interval
}

func (s *Shipper) startRound(written []backlog, uncompacted []*multiregion.Descriptor) {
	s.accounts.noteAll(written, s.loop.Now())
	for _, b := range written {
		s.enqueue(b.region)
	}
	for _, region := range uncompacted {
		s.enqueue(region)
	}
	s.lastRegions = len(s.queue)
	s.shipQueued()
}

func (s *Shipper) enqueue(region *multiregion.Descriptor) {
	if !s.shipping[region.ID] {
		s.shipping[region.ID] = true
		s.queue = append(s.queue, region)
	}
}

func (s *Shipper) shipQueued() {
	for ; len(s.queue) > 0 && s.inFlight < maxInFlight; s.queue = s.queue[1:] {
		s.inFlight++
		s.ship(s.queue[0])
	}
}

// ship builds a region's next batch in a job, and sends it.
func (s *Shipper) ship(region *multiregion.Descriptor) {
	l, goal := s.journal.Ledger()
	if _, latest := l.RegionAt(region.Span.Start); latest.ID == region.ID {
		region = latest
	}
	var (
		command   []byte
		watermark multiregion.Watermark
		waiting   int64
	)
	s.loop.Go(func() {
		var b *multiregion.Batch
		b, waiting = nextBatch(l, region, goal)
		watermark = b.To
		command = multiregion.EncodeCommand(b)
	}, func() {
		if s.stopped {
			return
		}
		s.accounts.note(backlog{region, waiting}, s.loop.Now())
		s.sender.Send(region, command, func(res multiregion.Result) { s.shipped(region, watermark, watermark != goal, res) })
	})
}

// shipped takes a region's answer to a batch. more says that the batch was full, and left changes behind.
func (s *Shipper) shipped(region *multiregion.Descriptor, watermark multiregion.Watermark, more bool, res multiregion.Result) {
	if s.stopped {
		return
	}
	s.inFlight--
	release := func() { delete(s.shipping, region.ID) }
	switch l, _ := s.journal.Ledger(); {
	case res.Code == multiregion.ResultDone:
		s.accounts.renew(region.ID, s.loop.Now())
		receipt := ledger.Receipt{Watermark: watermark, Region: region.ID, Entry: res.Entry}
		s.journal.Log(ledger.RaiseWatermark{Span: region.Span, Receipt: receipt}, func() {
			release()
			if more {
				s.ShipNow(region)
			}
		})
	case slices.ContainsFunc(res.Regions, l.IsNews):
		// The batch was made for an old epoch. The next round will use the new one.
		s.journal.Log(ledger.UpdateDirectory(res.Regions), release)
	default:
		s.loop.After(retryDelay, release)
	}
	s.shipQueued()
}
