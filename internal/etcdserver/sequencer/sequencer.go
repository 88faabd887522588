// Package sequencer turns writes into the journal's records, on the journal's
// leader. It gives them their order and their revisions. A write passes through
// these files, in this order:
//
//   - inbox.go receives it as a task, and recognizes resends.
//   - fetcher.go reads the keys that it may touch, in a job, unless the decider remembers them.
//   - queue.go holds it until its turn.
//   - serial.go takes one task at a time through the remaining three.
//   - admission.go holds it back until the log and the tail have credit for it.
//   - decider.go evaluates it, and makes its record.
//   - proposer.go gathers records into entries, and proposes them to Raft.
//
// The package sends no replies: a sender finds the outcome in its own journal.
// It knows nothing of the network, the shipper or the placement driver, and
// decides nothing of its own accord. Package leader runs it.
package sequencer

import (
	"math/rand/v2"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Log is the part of the journal's Raft group that takes new entries.
type Log interface {
	Propose(data []byte) (raftimpl.Position, error)
	// ProposeMembership proposes an entry that changes the group's voters or learners.
	ProposeMembership(data []byte) (raftimpl.Position, error)
}

// Readers opens readers of the keys as a view of the journal shows them.
type Readers struct {
	// Local never waits for another node. It fails where this one has no usable replica.
	Local func(*journal.View) mvcc.Reader
	// AnyNode turns to other nodes' replicas where it must.
	AnyNode func(*journal.View) mvcc.Reader
}

// Limits are the operator's settings by which requests are refused.
type Limits struct {
	// QuotaBytes limits the key space's logical size, if it is positive.
	QuotaBytes  int64
	MaxLearners int
}

// Config is what a Sequencer uses. All its functions are called on the loop.
type Config struct {
	Limits
	Loop            loop.Loop
	ElectionTimeout time.Duration
	Log             Log
	// View returns the journal's latest view.
	View    func() *journal.View
	Readers Readers
	// HasCaughtUp reports whether a learner has enough of the log to be promoted.
	HasCaughtUp func(learner raftimpl.NodeID) bool
	// Fail stops the member, after an error that a read cannot recover from.
	Fail func(error)
}

// Sequencer orders the writes of one term. It decides each against a state that
// runs ahead of the journal, so it need not wait for one commit before it decides
// the next write. In return every decision must go through the log, refusals too:
// only the commit shows that this member still led, and that everything the
// decision was based on is committed.
//
// A Sequencer lives on the loop.
type Sequencer struct {
	config  Config
	inbox   *inbox
	fetcher *fetcher
	ready   *readyQueue
	serial  *serialStep
}

// New returns a sequencer that keeps the requests it receives until Start.
func New(c Config) *Sequencer {
	ready := &readyQueue{}
	in := newInbox(c.Loop, c.ElectionTimeout)
	fetcher := &fetcher{
		loop: c.Loop, view: c.View, readers: c.Readers, hasCaughtUp: c.HasCaughtUp, fail: c.Fail,
		ready: ready, park: in.park, pins: map[mvcc.Revision]int{},
	}
	serial := &serialStep{
		loop: c.Loop, view: c.View, inbox: in, fetcher: fetcher, ready: ready,
		proposer: proposer{log: c.Log},
	}
	in.fetcher = fetcher
	fetcher.recall = serial.recall
	fetcher.startSoon = loop.Coalesce(c.Loop, fetcher.start)
	ready.wake = loop.Coalesce(c.Loop, serial.run)
	return &Sequencer{config: c, inbox: in, fetcher: fetcher, ready: ready, serial: serial}
}

// Start lets the sequencer decide. committed is the journal's state, which must have
// applied an entry of this term, and with it all entries of earlier terms. seeds
// supplies the seed from which the IDs of leases and members are drawn.
func (s *Sequencer) Start(committed *journal.State, tail Tail, seeds *rand.Rand) {
	// As in etcd, a lease lasts at least one and a half election timeouts, in whole seconds.
	minTTL := (s.config.ElectionTimeout*3/2 + time.Second - 1) / time.Second
	s.serial.decider = &decider{
		state:       committed.Clone(),
		recent:      mvcc.NewTail(),
		rand:        rand.New(rand.NewPCG(seeds.Uint64(), seeds.Uint64())),
		quota:       s.config.QuotaBytes,
		minTTL:      int64(minTTL),
		maxLearners: s.config.MaxLearners,
	}
	s.serial.admission.tail = tail
	s.inbox.open = true
}

// Stop ends the sequencer with its term. What it has not proposed is dropped,
// and the senders will send it to the next leader.
func (s *Sequencer) Stop() {
	s.fetcher.stopped = true
	s.serial.stopped = true
}

// Receive takes a forwarded write, or a resend of one.
func (s *Sequencer) Receive(req forwarder.Request) { s.inbox.receive(req) }

// Has reports whether a request has been received and is not decided yet. Receive
// does not look at the body of such a request.
func (s *Sequencer) Has(id journal.RequestID) bool { return s.inbox.undecided[id] != nil }

// Submit queues one of the leader's own decisions. It must not be called before Start.
func (s *Sequencer) Submit(d Decision) {
	s.ready.push(&task{own: d.Decide, lease: d.Revokes, applied: d.Applied})
}

// Tick tries again the requests that had to wait. It must be called at short
// intervals, from Start until Stop.
func (s *Sequencer) Tick() { s.serial.retryParked() }

// Applied must be called after Start whenever the journal has a new view.
func (s *Sequencer) Applied() {
	s.serial.proposer.applied(s.config.View().Applied.Index)
	s.ready.wake()
}

// State returns the journal's state as it will be once all decisions so far are
// applied. The caller must not change it, or keep it beyond the current step. It
// is unavailable before Start, and while a job is making a large decision.
func (s *Sequencer) State() (state *journal.State, available bool) {
	if s.serial.decider == nil || s.serial.inJob {
		return nil, false
	}
	return s.serial.decider.state, true
}

// Decision is a record that the leader logs of its own accord, such as the expiry
// of a lease. It is ordered with the clients' writes, but is never held back for
// lack of room. If the term ends before it is committed, it may be lost.
type Decision struct {
	// Decide makes the record when its turn comes, from the state after all earlier
	// decisions, which it must not change. It returns false if no record is needed
	// any more. It runs on the loop, unless Revokes is set: then it may run in a job.
	Decide func(*journal.State) (rec journal.Record, needed bool)
	// Revokes is the lease whose keys the record may delete, or zero.
	Revokes mvcc.LeaseID
	// Applied, if it is not nil, runs once the journal has applied the record. It
	// is only for a Decide that always returns a record.
	Applied func()
}

// Always returns the Decide of a record that has an effect, whatever the state is.
func Always(e journal.Effect) func(*journal.State) (journal.Record, bool) {
	return func(*journal.State) (journal.Record, bool) { return journal.Record{Effect: e}, true }
}
