package sequencer

import (
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// maxKeysPerStep bounds the work of one step, so that the loop goes on sending
// heartbeats. A single decision that touches more keys is made in a job.
const maxKeysPerStep = 10_000

// serialStep is the one place where writes get their order. It takes the ready
// tasks one at a time, has each admitted and decided, and passes the records to
// the proposer. It never waits for a disk or for another node.
type serialStep struct {
	loop loop.Loop
	view func() *journal.View

	// These are the stages before this one. They are told when a task is decided, or must wait.
	inbox   *inbox
	fetcher *fetcher
	ready   *readyQueue

	admission admission
	// decider is nil until the sequencer starts.
	decider  *decider
	proposer proposer

	// inJob is true while a job uses the decider. No step may touch the decider then.
	inJob   bool
	stopped bool
}

// run decides the tasks that are ready, and proposes their records.
func (s *serialStep) run() {
	if s.stopped || s.inJob {
		return
	}
	now, wall := s.loop.Now(), s.loop.Wall()
	work := 0
	for len(s.ready.tasks) > 0 && !s.inJob {
		if work > maxKeysPerStep {
			s.ready.wake()
			break
		}
		t := s.ready.pop()
		keys := s.decider.keysOf(t)
		work += keys
		switch {
		case !s.mayDecide(t, now):
			s.holdBack(t, now)
		case keys <= maxKeysPerStep:
			changesGroup := s.decider.decide(t, wall, &s.proposer.entry)
			s.decided(t, changesGroup)
		default:
			s.decideInJob(t, keys, wall)
		}
	}
	if !s.inJob {
		// A fetch that starts later will read at the view's revision or above.
		s.decider.dropRecent(min(s.view().Revision, s.fetcher.oldestRead(), s.ready.oldestRead()))
		s.proposer.propose()
	}
	s.fetcher.resume()
}

func (s *serialStep) mayDecide(t *task, now time.Time) bool {
	if t.refusal != nil {
		return true
	}
	return !s.decider.needsRefetch(t) && s.admission.admit(t, now, int64(s.proposer.unappliedBytes))
}

// holdBack parks a task that cannot be decided now, or refuses it if waiting has not helped.
func (s *serialStep) holdBack(t *task, now time.Time) {
	if t.demand == nil && now.Sub(t.arrived) >= admissionTimeout || t.demand != nil && s.admission.isStalled(t, now) {
		s.ready.pushRefused(t, journal.ErrTooManyRequests)
	} else {
		s.inbox.park(t)
	}
}

// retryParked has the parked tasks fetched again, oldest first. One that waits for credit
// stays parked until it would get that, or until it is to be refused.
func (s *serialStep) retryParked() {
	now, unapplied := s.loop.Now(), int64(s.proposer.unappliedBytes)
	s.inbox.refetchParked(func(t *task) bool {
		if t.demand == nil || s.admission.isStalled(t, now) {
			return true
		}
		if !s.admission.prepay(t, now, unapplied) {
			return false
		}
		unapplied += t.demand.bytes
		return true
	})
}

// recall gives a task its keys from the decider's memory, if that has all that the task needs.
func (s *serialStep) recall(t *task) bool {
	txn, isTxn := t.Body.(*pb.TxnRequest)
	if !isTxn || s.inJob || !isShort(txn) {
		return false
	}
	t.reads = mvcc.ReadSetOf(txn)
	keys, known := s.decider.latest.Fetch(t.reads)
	if known {
		t.readAt, t.keys, t.steps = s.decider.state.Revision, keys, keys.Steps(txn)
	}
	return known
}

// isShort reports whether a Txn has so few operations that the loop may look through them.
func isShort(txn *pb.TxnRequest) bool {
	const maxOperations = 8
	left := maxOperations - len(txn.Compare)
	for op := range mvcc.Operations(txn) {
		if left--; left < 0 || op.GetRequestTxn() != nil {
			return false
		}
	}
	return left >= 0
}

// decideInJob decides a task that touches many keys. Its record starts a new
// entry, and nothing else is decided until the job is done.
func (s *serialStep) decideInJob(t *task, keys int, wall time.Time) {
	s.inJob = true
	s.admission.allowAfterLargeChange(keys)
	s.proposer.seal()
	s.proposer.propose()
	var entry wire.Writer
	s.loop.Go(func() { s.decider.decide(t, wall, &entry) }, func() {
		s.inJob = false
		if s.stopped {
			return
		}
		s.proposer.entry = entry
		s.decided(t, false)
		s.run()
	})
}

// decided follows each decision, whose record, if it has one, is at the end of the proposer's open entry.
func (s *serialStep) decided(t *task, changesGroup bool) {
	s.inbox.remove(t)
	if s.fetcher.holdsLargeFetch(t) {
		// The next large fetch may want the same keys. If this record deletes them, that
		// fetch finds them gone only in a view that has the record, so it must wait until then.
		t.fetched = fetched{}
		t.applied = func() { s.fetcher.endLargeFetch(t) }
		if len(s.proposer.entry) == 0 {
			s.fetcher.endLargeFetch(t)
		}
	}
	s.proposer.recordAdded(t.applied, changesGroup)
}
