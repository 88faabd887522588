package sequencer

import (
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// task is a request on its way through the sequencer, or one of the leader's own decisions.
type task struct {
	// Request is zero for the leader's own decisions.
	forwarder.Request
	// arrived is when the request was first received, and lastReceived when its latest resend was.
	arrived, lastReceived time.Time
	fetched
	// demand is set while the task is parked for lack of credit.
	demand *demand
	// prepaid is set from when the task leaves that state with the tail's credit, until it is parked again.
	prepaid bool

	// own is the Decide of the leader's own decision. It is nil for a request.
	own func(*journal.State) (journal.Record, bool)
	// lease is the lease that the task may revoke, or zero.
	lease mvcc.LeaseID
	// applied, if it is not nil, runs once the journal has applied the task's record.
	applied func()
}

// inbox knows every request that has been received and not decided, so that a
// resend makes no second task. A resend that comes after the decision does make
// one, which the decider then finds in the deduplication table. The inbox also
// holds the tasks that are parked: they cannot go on now, and will be fetched again.
type inbox struct {
	loop    loop.Loop
	fetcher *fetcher
	// abandonAfter is how long a request can go without a resend before its sender is taken to have given up.
	abandonAfter time.Duration

	// open is false until the sequencer starts. Until then every new task is parked.
	open      bool
	undecided map[journal.RequestID]*task
	parked    []*task
}

func newInbox(l loop.Loop, electionTimeout time.Duration) *inbox {
	return &inbox{loop: l, abandonAfter: 2 * forwarder.LongestResendPause(electionTimeout), undecided: map[journal.RequestID]*task{}}
}

func (in *inbox) receive(req forwarder.Request) {
	now := in.loop.Now()
	if t := in.undecided[req.ID]; t != nil {
		t.lastReceived = now
		return
	}
	t := &task{Request: req, arrived: now, lastReceived: now}
	in.undecided[req.ID] = t
	if in.open {
		in.fetcher.add(t)
	} else {
		in.parked = append(in.parked, t)
	}
}

// park keeps a task that could not be read or admitted for a later tick, and drops what it had fetched.
func (in *inbox) park(t *task) {
	in.fetcher.endLargeFetch(t)
	t.fetched, t.prepaid = fetched{}, false
	in.parked = append(in.parked, t)
}

// refetchParked offers the parked tasks to isDue, oldest first. A task whose sender has stopped
// resending it is dropped instead, so the forwarders' bounds also bound the parked tasks.
func (in *inbox) refetchParked(isDue func(*task) bool) {
	now := in.loop.Now()
	slices.SortStableFunc(in.parked, func(a, b *task) int { return a.arrived.Compare(b.arrived) })
	in.parked = slices.DeleteFunc(in.parked, func(t *task) bool {
		switch {
		case now.Sub(t.lastReceived) > in.abandonAfter:
			in.remove(t)
		case isDue(t):
			t.demand = nil
			in.fetcher.add(t)
		default:
			return false
		}
		return true
	})
}

func (in *inbox) remove(t *task) { delete(in.undecided, t.ID) }
