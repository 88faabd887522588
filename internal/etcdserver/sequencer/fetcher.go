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
	// maxBatchJobs is how many batches are read at once.
	maxBatchJobs = 2
	// maxScanJobs is low, because a scan keeps a core busy.
	maxScanJobs = 4
	// maxRemoteJobs is high, because those jobs mostly wait for another node.
	maxRemoteJobs = 256

	// Once a batch has fetched maxBatchBytes, its remaining tasks get jobs of their own.
	maxBatchBytes = 16 << 20
	// A task with more than maxBatchReads reads gets a job of its own.
	maxBatchReads = 1024

	// A fetch of more than maxSmallFetch bytes is large. Large fetches take turns, and
	// one that has not started largeFetchTimeout after its arrival is refused.
	maxSmallFetch     = 1 << 20
	largeFetchTimeout = 20 * time.Second

	// While the ready queue holds maxReadyBytes of fetched keys, no scan or remote fetch starts.
	maxReadyBytes = 64 << 20
	// maxSteps bounds the work of one Txn, because nothing else is decided while it is evaluated.
	maxSteps = 1 << 24
)

// fetched is what the fetcher found out for a task, so that the serial step need not read anything.
type fetched struct {
	// readAt is the revision at which a Txn or a compaction was fetched. It is a committed one, unless the keys were recalled.
	readAt mvcc.Revision

	// reads are the keys and ranges that a Txn may touch, and keys is what they held at readAt.
	reads mvcc.ReadSet
	keys  *mvcc.Fetched
	// steps estimates the work of evaluating the Txn.
	steps int
	// denied says that the Txn's keys were not read, because the caller had no right to them at the time.
	denied bool

	// For a compaction, freed is the change index's Garbage at the requested revision,
	// and freedBefore is its Garbage at the revision before.
	freed, freedBefore int64
	// storeURLs are the stores' peer URLs, which an added or updated member may not take.
	storeURLs []string
	// caughtUp says that the learner to be promoted has nearly all of the journal's log.
	caughtUp bool

	// refusal, if it is not nil, is the task's outcome. The request is then not evaluated.
	refusal error
}

// memory returns the bytes that the fetched keys take.
func (f *fetched) memory() int64 {
	if f.keys == nil {
		return 0
	}
	return f.keys.Memory()
}

// fetchMode is how a job reads. A task starts in a batch, and moves to a later
// mode if it turns out to need one.
type fetchMode int

const (
	// inBatch reads single keys from local replicas, for many tasks in one job.
	inBatch fetchMode = iota
	// byScan reads keys and ranges from local replicas, for one task.
	byScan
	// fromAnyNode is like byScan, but may wait for another node's replica.
	fromAnyNode
	fetchModes
)

// errNeedsOwnJob sends a task from a batch to a job of its own.
var errNeedsOwnJob = errors.New("the fetch may take long")

// fetcher reads what tasks need, in jobs, so that the serial step waits for no
// disk and a slow region delays only the tasks that touch it. It reads at the
// committed revision. The decider later adds the writes that were decided since.
type fetcher struct {
	loop        loop.Loop
	view        func() *journal.View
	readers     Readers
	hasCaughtUp func(learner raftimpl.NodeID) bool
	fail        func(error)
	// recall reports whether it could fill in a task's fetched without a read.
	recall func(*task) bool
	// A task leaves the fetcher for the ready queue, or through park if it cannot be read for now.
	ready *readyQueue
	park  func(*task)

	// These tasks wait for a job: in the next batch, for a scan, for a read from any node, or to make a large fetch.
	batch, scans, remote, large []*task
	// largeFetch is the one task that may hold a large fetch, or nil. It stays so until its record is applied, or it is parked.
	largeFetch *task
	// jobs counts the running jobs of each mode.
	jobs [fetchModes]int
	// pins counts the running jobs by the revision at which they read. The decider keeps its writes above the lowest.
	pins map[mvcc.Revision]int

	// startSoon posts start, unless it is posted already. Tasks that arrive meanwhile share a batch.
	startSoon func()
	stopped   bool
}

// add takes a request. Only a Txn and a compaction can need a job; any other is ready at once.
func (f *fetcher) add(t *task) {
	switch body := t.Body.(type) {
	case *pb.TxnRequest, *pb.CompactionRequest:
		if f.recall(t) {
			break
		}
		f.batch = append(f.batch, t)
		f.startSoon()
		return
	case *pb.LeaseRevokeRequest:
		t.lease = mvcc.LeaseID(body.ID)
	case *pb.MemberAddRequest, *pb.MemberUpdateRequest:
		t.storeURLs = f.view().Ledger.StoreURLs()
	case *pb.MemberPromoteRequest:
		t.caughtUp = f.hasCaughtUp(raftimpl.NodeID(body.ID))
	}
	f.ready.push(t)
}

// start begins as many jobs for the waiting tasks as the bounds allow.
func (f *fetcher) start() {
	if len(f.batch) > 0 && f.jobs[inBatch] < maxBatchJobs {
		f.run(f.batch, inBatch)
		f.batch = nil
	}
	for len(f.large) > 0 && f.loop.Now().Sub(f.large[0].arrived) > largeFetchTimeout {
		f.ready.pushRefused(popFront(&f.large), journal.ErrTooManyRequests)
	}
	if len(f.large) > 0 && f.largeFetch == nil {
		f.largeFetch = popFront(&f.large)
		f.run([]*task{f.largeFetch}, fromAnyNode)
	}
	f.startEach(&f.scans, byScan, maxScanJobs)
	f.startEach(&f.remote, fromAnyNode, maxRemoteJobs)
}

// startEach gives the first of some waiting tasks a job each, and leaves the rest in the list.
func (f *fetcher) startEach(waiting *[]*task, mode fetchMode, maxJobs int) {
	for len(*waiting) > 0 && f.jobs[mode] < maxJobs && f.ready.bytes < maxReadyBytes {
		f.run([]*task{popFront(waiting)}, mode)
	}
}

// run reads for some tasks in one job, at the revision of the present view.
func (f *fetcher) run(tasks []*task, mode fetchMode) {
	if f.stopped {
		return
	}
	view := f.view()
	open := f.readers.Local
	if mode == fromAnyNode {
		open = f.readers.AnyNode
	}
	reader := open(view)
	limit := int64(maxSmallFetch)
	if f.holdsLargeFetch(tasks[0]) {
		limit = maxChange
	}
	f.jobs[mode]++
	f.pins[view.Revision]++
	errs := make([]error, len(tasks))
	f.loop.Go(func() {
		var held int64
		for i, t := range tasks {
			if held >= maxBatchBytes {
				errs[i] = errNeedsOwnJob
				continue
			}
			errs[i] = t.read(view, reader, mode, limit)
			held += t.memory()
		}
	}, func() {
		f.jobs[mode]--
		// From here on the ready queue accounts for the revision that these tasks read at.
		f.pins[view.Revision]--
		if f.pins[view.Revision] == 0 {
			delete(f.pins, view.Revision)
		}
		for i, t := range tasks {
			f.finish(t, errs[i], mode)
		}
		f.start()
	})
}

// read fills in t.fetched for a Txn or a compaction, with at most limit bytes of keys. It runs in a job.
func (t *task) read(view *journal.View, reader mvcc.Reader, mode fetchMode, limit int64) (err error) {
	t.readAt = view.Revision
	switch body := t.Body.(type) {
	case *pb.TxnRequest:
		// The decider checks the rights again. This check keeps a caller that may touch
		// no key from having the whole store read into memory.
		t.denied = view.Auth.Rights(t.Caller, view.Leases).Request(body) != nil
		if t.denied {
			t.reads = nil
			return nil
		}
		if t.reads == nil {
			t.reads = mvcc.ReadSetOf(body)
		}
		if mode == inBatch && (len(t.reads) > maxBatchReads || !t.reads.Points()) {
			return errNeedsOwnJob
		}
		if t.keys, err = t.reads.Fetch(reader, t.readAt, limit); err != nil {
			return err
		}
		t.steps = t.keys.Steps(body)
		if t.steps > maxSteps {
			t.fetched = fetched{refusal: journal.ErrTooLarge}
		}
	case *pb.CompactionRequest:
		if rev := mvcc.Revision(body.Revision); rev > max(view.Compacted, mvcc.FirstRevision) && rev <= t.readAt {
			err = view.Index.Read(rev-1, func(c mvcc.IndexedChange) bool {
				t.freedBefore, t.freed = t.freed, c.Garbage
				return c.Revision < rev
			})
		}
	}
	return err
}

// finish passes a task on according to how its read ended.
func (f *fetcher) finish(t *task, err error, mode fetchMode) {
	transient := errors.Is(err, multiregion.ErrUnavailable) || errors.Is(err, mvcc.ErrCompacted)
	_, isCompaction := t.Body.(*pb.CompactionRequest)
	switch {
	case err == nil:
		f.ready.push(t)
	case errors.Is(err, mvcc.ErrFetchTooLarge) && !f.holdsLargeFetch(t):
		f.large = append(f.large, t)
	case errors.Is(err, mvcc.ErrFetchTooLarge):
		f.ready.pushRefused(t, journal.ErrTooLarge)
	case errors.Is(err, errNeedsOwnJob):
		f.scans = append(f.scans, t)
	case transient && mode != fromAnyNode:
		f.remote = append(f.remote, t)
	case errors.Is(err, mvcc.ErrDamaged) && !isCompaction:
		t.refusal = journal.ErrCorrupt
		f.ready.push(t)
	case transient, errors.Is(err, mvcc.ErrDamaged):
		// A compaction reads only this member's change index. If that is damaged, it waits for another leader.
		f.park(t)
	default:
		f.fail(err)
	}
}

// resume starts the scans and remote fetches that may have waited for the ready queue to shrink.
func (f *fetcher) resume() {
	if len(f.scans)+len(f.remote) > 0 {
		f.startSoon()
	}
}

func (f *fetcher) holdsLargeFetch(t *task) bool { return f.largeFetch == t }

// endLargeFetch lets the next large fetch start, if this task holds the present one.
func (f *fetcher) endLargeFetch(t *task) {
	if f.holdsLargeFetch(t) {
		f.largeFetch = nil
		f.startSoon()
	}
}

// oldestRead returns the lowest revision at which a running job reads, or the
// highest possible revision if no job runs.
func (f *fetcher) oldestRead() mvcc.Revision {
	oldest := mvcc.Revision(math.MaxInt64)
	for at := range f.pins {
		oldest = min(oldest, at)
	}
	return oldest
}
