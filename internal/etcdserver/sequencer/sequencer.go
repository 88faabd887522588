package sequencer

import (
	"math/rand/v2"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	tickInterval = 2 * loop.Grain
	// patience is how long a write waits for room in the tail before it is refused.
	patience = 5 * time.Second
	// largeKeys is the number of keys above which a decision is made in a job,
	// so that heartbeats go on. Nothing else is decided meanwhile.
	largeKeys = 10_000
	// Such a change may fill its region's share of the tail alone, for seconds.
	// So it leaves some slack, with which light writes pass a full tail.
	slackPerKey = 32
	maxSlack    = 32 << 20
	// A write that puts more than heavyBytes waits while maxUnapplied is on its
	// way through the log, since all behind it would wait for that too.
	heavyBytes   = 8 << 10
	maxUnapplied = 8 << 20
)

// task is a request on its way through the sequencer, or a decision of the leader's own.
type task struct {
	request
	// arrived is when its sender first sent it, and repeated when it last did.
	arrived, repeated time.Time
	fetch
	// own makes the record of a task without a request, or returns false if there is nothing to do.
	own func(*decider) (journal.Record, bool)
	// lease is the one that the task may revoke.
	lease mvcc.LeaseID
	// applied, if not nil, runs once the journal has applied the record.
	applied func()
}

// sequencer is the serial step, for one term. A task is fetched, decided
// against a state that runs ahead of the journal, and logged. Every decision
// goes through the log, refusals too: only its commit shows that this member
// still led, and that all it was based on is committed.
type sequencer struct {
	Config
	term       raftimpl.Term
	stopped    bool
	safePoints *safePoints

	taken      map[journal.RequestID]*task // and not decided yet
	fetcher    *fetcher
	ready      []*task
	readyBytes int64 // fetched for those
	// parked are the tasks to be fetched again shortly.
	parked []*task

	// These are nil until the journal has applied an entry of this term, and so all of earlier ones.
	decider *decider
	shipper *multiregion.Shipper
	driver  *multiregion.Driver

	shortage shortageAlarms
	clock    clockWatch

	deciding  bool  // a job has the decider
	slack     int64 // bytes
	log       *proposer
	drainSoon func()
}

func newSequencer(c Config, term raftimpl.Term, f *safePoints) *sequencer {
	s := &sequencer{Config: c, term: term, safePoints: f, taken: map[journal.RequestID]*task{}, log: &proposer{group: c.Journal.Group()}}
	s.fetcher = newFetcher(s)
	s.drainSoon = loop.Coalesce(c.Env.Loop, s.drain)
	return s
}

func (s *sequencer) start() {
	s.decider = &decider{
		state:       s.Journal.State().Clone(),
		recent:      mvcc.NewTail(),
		rand:        rand.New(rand.NewPCG(s.Env.Rand.Uint64(), s.Env.Rand.Uint64())),
		quota:       s.QuotaBytes,
		maxLearners: s.MaxLearners,
		minTTL:      int64((s.Env.ElectionTimeout*3/2 + time.Second - 1) / time.Second),
	}
	s.shipper = multiregion.StartShipper(s.Router, s)
	s.driver = multiregion.StartDriver(s.shipper, s.term, s.Placement)
	s.tick()
}

func (s *sequencer) stop() {
	if s.stopped = true; s.shipper != nil {
		s.shipper.Stop()
		s.driver.Stop()
	}
}

func (s *sequencer) tick() {
	if s.stopped {
		return
	}
	parked := s.parked
	s.parked = nil
	for _, t := range parked {
		s.fetcher.add(t)
	}
	if !s.deciding {
		s.doChores()
	}
	s.Env.Loop.After(tickInterval, s.tick)
}

func (s *sequencer) hasTaken(id journal.RequestID) bool { return s.taken[id] != nil }

func (s *sequencer) take(req request) {
	now := s.Env.Loop.Now()
	if t := s.taken[req.id]; t != nil {
		t.repeated = now
		return
	}
	t := &task{request: req, arrived: now, repeated: now}
	s.taken[req.id] = t
	if s.decider == nil {
		s.parked = append(s.parked, t)
	} else {
		s.fetcher.add(t)
	}
}

// park has a task that could not be read or admitted try again, for as long as
// its sender goes on sending it. So the senders' bounds hold here too.
func (s *sequencer) park(t *task) {
	s.fetcher.release(t)
	if s.Env.Loop.Now().Sub(t.repeated) > 2*longestResend(s.Env) {
		delete(s.taken, t.id)
		return
	}
	t.fetch = fetch{}
	s.parked = append(s.parked, t)
}

// holdBack slows a task that finds no room, and after a while refuses it.
func (s *sequencer) holdBack(t *task, now time.Time) {
	if now.Sub(t.arrived) < patience {
		s.park(t)
		return
	}
	s.refuse(t, journal.ErrTooManyRequests)
}

func (s *sequencer) refuse(t *task, err error) {
	t.fetch = fetch{refusal: err}
	s.enqueue(t)
}

func (s *sequencer) enqueue(t *task) {
	s.ready, s.readyBytes = append(s.ready, t), s.readyBytes+t.memory()
	s.drainSoon()
}

func (s *sequencer) applied() {
	view := s.Journal.View()
	if s.decider == nil {
		if view.Applied.Term == s.term {
			s.start()
		}
		return
	}
	s.log.applied(view.Applied.Index)
	s.drainSoon()
}

// drain decides the tasks that are ready, and proposes the result.
func (s *sequencer) drain() {
	if s.stopped || s.deciding {
		return
	}
	now, wall := s.Env.Loop.Now(), s.Env.Loop.Wall()
	for work := 0; len(s.ready) > 0 && !s.deciding; {
		// Many decisions must not hold up heartbeats either.
		if work > largeKeys {
			s.drainSoon()
			break
		}
		t := s.ready[0]
		s.ready[0], s.ready, s.readyBytes = nil, s.ready[1:], s.readyBytes-t.memory()
		keys := s.decider.keysOf(t)
		switch work += keys; {
		case !s.admits(t):
			s.holdBack(t, now)
		case keys <= largeKeys:
			s.decided(t, s.decider.decide(t, wall, &s.log.entry))
		default:
			s.decideInJob(t, wall)
		}
	}
	if !s.deciding {
		s.decider.forget(min(s.Journal.View().Revision, s.fetcher.oldest()))
		s.log.propose()
	}
	if len(s.fetcher.scans)+len(s.fetcher.slow) > 0 {
		s.fetcher.startSoon()
	}
}

func (s *sequencer) admits(t *task) bool {
	if t.refusal != nil {
		return true
	}
	if t.compactsUnfetched(s.decider.state.Revision) || s.decider.allowsUnfetched(t) {
		return false
	}
	if len(t.reads) == 0 {
		return true
	}
	puts, weight := putBytes(t.body.(*pb.TxnRequest)), multiregion.Light
	if puts > heavyBytes {
		if weight = multiregion.Heavy; s.log.unapplied > maxUnapplied {
			return false
		}
	}
	if s.shipper.HasRoom(weight, t.reads.Overlaps) {
		return true
	}
	cost := t.memory() + int64(t.steps)*mvcc.DeletionMemory(nil) + puts
	if cost > min(s.slack, lightBytes) {
		return false
	}
	s.slack -= cost
	return true
}

func (s *sequencer) decideInJob(t *task, wall time.Time) {
	s.deciding, s.slack = true, min(int64(s.decider.keysOf(t))*slackPerKey, maxSlack)
	s.log.seal()
	s.log.propose()
	var entry wire.Writer
	s.Env.Loop.Go(func() { s.decider.decide(t, wall, &entry) }, func() {
		if s.deciding = false; !s.stopped {
			s.log.entry = entry
			s.decided(t, false)
			s.drain()
		}
	})
}

func (s *sequencer) decided(t *task, regroups bool) {
	delete(s.taken, t.id)
	if t == s.fetcher.bulkiest {
		// The next may want the same keys, and finds them gone only in a view that has this record.
		t.fetch, t.applied = fetch{}, func() { s.fetcher.release(t) }
		if len(s.log.entry) == 0 {
			s.fetcher.release(t)
		}
	}
	s.log.added(t.applied, regroups)
}

// Ledger implements multiregion.Journal.
func (s *sequencer) Ledger() (*multiregion.Ledger, multiregion.Watermark) {
	v := s.Journal.View()
	return v.Ledger, multiregion.Watermark{Through: v.Revision, Compacted: v.Compacted, SafePoint: v.SafePoint}
}

// Log implements multiregion.Journal.
func (s *sequencer) Log(u multiregion.Update, applied func()) {
	s.enqueue(&task{own: always(journal.UpdateRegions{Update: u}), applied: applied})
}

func always(e journal.Effect) func(*decider) (journal.Record, bool) {
	return func(*decider) (journal.Record, bool) { return journal.Record{Effect: e}, true }
}
