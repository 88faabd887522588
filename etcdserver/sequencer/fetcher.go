package sequencer

import (
	"errors"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/etcdserver/journal"
	"github.com/hmetcd/hmetcd/multiregion"
	"github.com/hmetcd/hmetcd/mvcc"
	"github.com/hmetcd/hmetcd/raftimpl"
	"github.com/hmetcd/hmetcd/raftimpl/loop"
)

const (
	// maxBatchJobs is how many batches of single keys are read at once.
	maxBatchJobs = 2
	// maxSlowJobs bounds the fetches that scan, or wait for another node.
	maxSlowJobs = 256
)

// fetch is what a task read before the serial step.
type fetch struct {
	reads mvcc.ReadSet
	at    mvcc.Revision
	keys  *mvcc.Fetched
	// freed is the change index's Garbage at a compaction's revision, and freedBelow at the one before.
	freed, freedBelow int64
	// storeURLs are the peer URLs that no member may take.
	storeURLs []string
	// caughtUp says that the learner to be promoted has nearly all of the journal.
	caughtUp bool
	// denied says that nothing was read, since the caller had no right to the keys then.
	denied bool
	// refusal decides the task without evaluating it.
	refusal error
}

// compactsUnfetched reports whether the task compacts at a revision that was
// not committed when it was fetched, but exists by now.
func (t *task) compactsUnfetched(head mvcc.Revision) bool {
	req, ok := t.body.(*pb.CompactionRequest)
	return ok && t.at < mvcc.Revision(req.Revision) && mvcc.Revision(req.Revision) <= head
}

// fetcher reads what tasks need, in jobs, so that the serial step waits for no
// disk and a slow region delays only the tasks that touch it.
type fetcher struct {
	s *sequencer

	quick, slow         []*task
	batchJobs, slowJobs int
	// pins counts the jobs by the revision they read at. The decider keeps its writes above the lowest.
	pins      map[mvcc.Revision]int
	startSoon func()
}

func newFetcher(s *sequencer) *fetcher {
	f := &fetcher{s: s, pins: map[mvcc.Revision]int{}}
	f.startSoon = loop.Coalesce(s.Env.Loop, f.start)
	return f
}

func (f *fetcher) oldest() mvcc.Revision {
	oldest := mvcc.Revision(math.MaxInt64)
	for at := range f.pins {
		oldest = min(oldest, at)
	}
	return oldest
}

func (f *fetcher) add(t *task) {
	switch body := t.body.(type) {
	case *pb.TxnRequest, *pb.CompactionRequest:
		f.quick = append(f.quick, t)
		f.startSoon()
		return
	case *pb.LeaseRevokeRequest:
		t.lease = mvcc.LeaseID(body.ID)
	case *pb.MemberAddRequest, *pb.MemberUpdateRequest:
		t.storeURLs = f.s.Journal.View().Ledger.StoreURLs()
	case *pb.MemberPromoteRequest:
		t.caughtUp = f.s.hasCaughtUp(raftimpl.NodeID(body.ID))
	}
	f.s.enqueue(t)
}

func (f *fetcher) start() {
	if len(f.quick) > 0 && f.batchJobs < maxBatchJobs {
		f.run(f.quick, &f.batchJobs, false)
		f.quick = nil
	}
	for ; len(f.slow) > 0 && f.slowJobs < maxSlowJobs; f.slow = f.slow[1:] {
		f.run([]*task{f.slow[0]}, &f.slowJobs, true)
	}
}

// errSlow sends a task from a batch to a job of its own.
var errSlow = errors.New("the fetch may take long")

func (f *fetcher) run(tasks []*task, jobs *int, alone bool) {
	s, view := f.s, f.s.Journal.View()
	if s.stopped {
		return
	}
	reader := s.Regions.LocalReader(view.Ledger, view.Revision)
	if alone {
		reader = s.Regions.Reader(s.Stopping, view.Ledger, view.Revision)
	}
	*jobs++
	f.pins[view.Revision]++
	errs := make([]error, len(tasks))
	s.Env.Loop.Go(func() {
		for i, t := range tasks {
			errs[i] = t.read(view, reader, alone)
		}
	}, func() {
		*jobs--
		// The pin may go: the decider forgets only when no task is ready.
		if f.pins[view.Revision]--; f.pins[view.Revision] == 0 {
			delete(f.pins, view.Revision)
		}
		for i, t := range tasks {
			f.finish(t, errs[i], alone)
		}
		f.start()
	})
}

func (f *fetcher) finish(t *task, err error, alone bool) {
	passing := errors.Is(err, multiregion.ErrUnavailable) || errors.Is(err, mvcc.ErrCompacted)
	_, compacts := t.body.(*pb.CompactionRequest)
	switch {
	case err == nil:
		f.s.enqueue(t)
	case !alone && (passing || errors.Is(err, errSlow)):
		f.slow = append(f.slow, t)
	case errors.Is(err, mvcc.ErrDamaged) && !compacts:
		t.refusal = journal.ErrCorrupt
		f.s.enqueue(t)
	case passing, errors.Is(err, mvcc.ErrDamaged):
		// A compaction waits for a leader whose change index is whole.
		f.s.park(t)
	default:
		f.s.Env.Fail(err)
	}
}

// read runs in a job.
func (t *task) read(view *journal.View, reader mvcc.Reader, alone bool) (err error) {
	t.at = view.Revision
	switch body := t.body.(type) {
	case *pb.TxnRequest:
		// A caller that may touch no key could otherwise have the whole store read into memory.
		if t.denied = view.Auth.Rights(t.caller, view.Leases).Request(body) != nil; t.denied {
			t.reads = nil
			return nil
		}
		if t.reads = mvcc.ReadSetOf(body); !alone && !t.reads.Points() {
			return errSlow
		}
		t.keys, err = t.reads.Fetch(reader, t.at)
	case *pb.CompactionRequest:
		if rev := mvcc.Revision(body.Revision); rev > max(view.Compacted, mvcc.FirstRevision) && rev <= t.at {
			err = view.Index.Read(rev-1, func(c mvcc.IndexedChange) bool {
				t.freedBelow, t.freed = t.freed, c.Garbage
				return c.Revision < rev
			})
		}
	}
	return err
}
