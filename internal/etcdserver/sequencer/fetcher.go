package sequencer

import (
	"errors"
	"math"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	// maxBatchJobs is how many batches of single keys are read at once.
	maxBatchJobs = 2
	// maxScanJobs is few, since scans keep cores busy.
	maxScanJobs = 4
	// maxSlowJobs bounds the fetches that wait for another node.
	maxSlowJobs = 256
	// A fetch of more than lightBytes is bulky. Those go one at a time, each until its record is applied.
	lightBytes    = 1 << 20
	bulkyPatience = 20 * time.Second
	// A batch leaves its other tasks to jobs of their own once it holds batchBytes, and so does one with more than batchReads.
	batchBytes = 16 << 20
	batchReads = 1024
	// maxReadyBytes is the most that may be fetched and wait for a decision, before only batches go on.
	maxReadyBytes = 64 << 20
	// maxSteps bounds the work of one decision, during which nothing else is decided.
	maxSteps = 1 << 24
)

// fetch is what a task read before the serial step.
type fetch struct {
	reads mvcc.ReadSet
	at    mvcc.Revision
	keys  *mvcc.Fetched
	// steps estimates the work of deciding a Txn.
	steps int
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

func (f *fetch) memory() int64 {
	if f.keys == nil {
		return 0
	}
	return f.keys.Memory()
}

// compactsUnfetched reports whether the task compacts at a revision that was
// not committed when it was fetched, but exists by now.
func (t *task) compactsUnfetched(head mvcc.Revision) bool {
	req, ok := t.body.(*pb.CompactionRequest)
	return ok && t.at < mvcc.Revision(req.Revision) && mvcc.Revision(req.Revision) <= head
}

// way is how tasks are fetched. A task goes from one to the next as it turns out to need more.
type way int

const (
	inBatch way = iota
	byScan
	fromAnyNode
	ways
)

// fetcher reads what tasks need, in jobs, so that the serial step waits for no
// disk and a slow region delays only the tasks that touch it.
type fetcher struct {
	s *sequencer

	quick, scans, slow, bulky []*task
	// bulkiest is the bulky task whose turn it is.
	bulkiest *task
	jobs     [ways]int
	// pins counts the jobs by the revision they read at. The decider keeps its writes above the lowest.
	pins      map[mvcc.Revision]int
	startSoon func()
}

func newFetcher(s *sequencer) *fetcher {
	f := &fetcher{s: s, pins: map[mvcc.Revision]int{}}
	f.startSoon = loop.Coalesce(s.Env.Loop, f.start)
	return f
}

// oldest is the lowest revision at which a task that is still to be decided has read.
func (f *fetcher) oldest() mvcc.Revision {
	oldest := mvcc.Revision(math.MaxInt64)
	for at := range f.pins {
		oldest = min(oldest, at)
	}
	for _, t := range f.s.ready {
		if t.keys != nil {
			oldest = min(oldest, t.at)
		}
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
	if len(f.quick) > 0 && f.jobs[inBatch] < maxBatchJobs {
		f.run(f.quick, inBatch)
		f.quick = nil
	}
	for len(f.bulky) > 0 && f.s.Env.Loop.Now().Sub(f.bulky[0].arrived) > bulkyPatience {
		f.s.refuse(f.bulky[0], journal.ErrTooManyRequests)
		f.bulky[0], f.bulky = nil, f.bulky[1:]
	}
	if len(f.bulky) > 0 && f.bulkiest == nil {
		f.bulkiest, f.bulky[0], f.bulky = f.bulky[0], nil, f.bulky[1:]
		f.run([]*task{f.bulkiest}, fromAnyNode)
	}
	f.scans = f.startEach(f.scans, byScan, maxScanJobs)
	f.slow = f.startEach(f.slow, fromAnyNode, maxSlowJobs)
}

// startEach gives tasks a job each, and returns those that must wait.
func (f *fetcher) startEach(tasks []*task, w way, maxJobs int) []*task {
	for len(tasks) > 0 && f.jobs[w] < maxJobs && f.s.readyBytes < maxReadyBytes {
		f.run([]*task{tasks[0]}, w)
		tasks[0], tasks = nil, tasks[1:]
	}
	return tasks
}

// release ends a task's turn, if it has one.
func (f *fetcher) release(t *task) {
	if f.bulkiest == t {
		f.bulkiest = nil
		f.startSoon()
	}
}

// errSlow sends a task from a batch to a job of its own.
var errSlow = errors.New("the fetch may take long")

func (f *fetcher) run(tasks []*task, w way) {
	s, view := f.s, f.s.Journal.View()
	if s.stopped {
		return
	}
	reader := s.Regions.LocalReader(view.Ledger, view.Revision)
	if w == fromAnyNode {
		reader = s.Regions.Reader(s.Stopping, view.Ledger, view.Revision)
	}
	f.jobs[w]++
	f.pins[view.Revision]++
	errs := make([]error, len(tasks))
	limit := int64(lightBytes)
	if tasks[0] == f.bulkiest {
		limit = maxChange
	}
	s.Env.Loop.Go(func() {
		var held int64
		for i, t := range tasks {
			if errs[i] = errSlow; held < batchBytes {
				errs[i] = t.read(view, reader, w != inBatch, limit)
				held += t.memory()
			}
		}
	}, func() {
		f.jobs[w]--
		// The pin may go: a task that is ready holds the revision itself.
		if f.pins[view.Revision]--; f.pins[view.Revision] == 0 {
			delete(f.pins, view.Revision)
		}
		for i, t := range tasks {
			f.finish(t, errs[i], w)
		}
		f.start()
	})
}

func (f *fetcher) finish(t *task, err error, w way) {
	passing := errors.Is(err, multiregion.ErrUnavailable) || errors.Is(err, mvcc.ErrCompacted)
	_, compacts := t.body.(*pb.CompactionRequest)
	switch {
	case err == nil:
		f.s.enqueue(t)
	case errors.Is(err, mvcc.ErrFetchTooLarge) && t != f.bulkiest:
		f.bulky = append(f.bulky, t)
	case errors.Is(err, mvcc.ErrFetchTooLarge):
		f.s.refuse(t, journal.ErrTooLarge)
	case errors.Is(err, errSlow):
		f.scans = append(f.scans, t)
	case passing && w != fromAnyNode:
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
func (t *task) read(view *journal.View, reader mvcc.Reader, alone bool, limit int64) (err error) {
	t.at = view.Revision
	switch body := t.body.(type) {
	case *pb.TxnRequest:
		// A caller that may touch no key could otherwise have the whole store read into memory.
		if t.denied = view.Auth.Rights(t.caller, view.Leases).Request(body) != nil; t.denied {
			t.reads = nil
			return nil
		}
		if t.reads = mvcc.ReadSetOf(body); !alone && (len(t.reads) > batchReads || !t.reads.Points()) {
			return errSlow
		}
		if t.keys, err = t.reads.Fetch(reader, t.at, limit); err != nil {
			return err
		}
		if t.steps = t.keys.Steps(body); t.steps > maxSteps {
			t.fetch = fetch{refusal: journal.ErrTooLarge}
		}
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
