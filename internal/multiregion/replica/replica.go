package replica

import (
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// largeCommand is the size above which a command is decoded in a job, so that it does not delay the loop's heartbeats.
const largeCommand = 1 << 20

// replica is this node's copy of a region, and the state machine of its Raft group.
//
// It applies one entry at a time. An entry that changes something builds the
// next state, stores it in a job, and then publishes it. The store is flushed
// later, and only then may Raft cut the log at that entry.
type replica struct {
	config   *Config
	registry *registry
	id       multiregion.RegionID
	serial   raftimpl.Serial
	group    *host.Group
	proposer proposer
	// state is nil until a snapshot or its parent's split gives it one. Until then the replica only votes.
	state *state

	// busy says that a job is at work on the replica. Nothing else may change or remove its record meanwhile.
	busy    bool
	stopped bool
	// converting says that the job is a conversion from format 1. Entries wait in the queue until it ends.
	converting bool
	// mergedAway says that the journal knows the region to have been merged into another.
	mergedAway bool

	// queue is what is left of the entries that Apply was given. The first is being applied.
	queue []raftimpl.Entry

	// durable is the index of the state that a restart would find, or zero if it would find none.
	durable raftimpl.Index
	// releaseSafePoint ends the hold that keeps the store from discarding what that state can read.
	releaseSafePoint func()
	// lastSplit is the index of the last split that was applied. Until that is
	// durable, a restart would find the child only as a part of this replica's old state.
	lastSplit raftimpl.Index
}

func newReplica(g *registry, id multiregion.RegionID, serial raftimpl.Serial) *replica {
	r := &replica{config: g.config, registry: g, id: id, serial: serial, releaseSafePoint: func() {}}
	r.proposer.replica = r
	return r
}

func (r *replica) leads() bool { return !r.stopped && r.group.Status().Leader == r.config.Self }

// isDurable reports whether a restart would find the replica, and every region that was split off from it.
func (r *replica) isDurable() bool { return r.durable != 0 && r.durable >= r.lastSplit }

func (r *replica) report() multiregion.Report {
	s := r.state
	if s == nil {
		return multiregion.Report{ID: r.id, Serial: r.serial}
	}
	usage := s.subranges.Usage()
	return multiregion.Report{
		ID: r.id, Serial: r.serial, Region: s.Descriptor, Applied: s.applied.Index, Bytes: usage.Bytes, Keys: usage.Keys,
		Leads: r.leads(), Frozen: s.frozen, Durable: r.isDurable(), Damaged: r.config.Data.AnyCorrupt(s.subranges),
	}
}

// stop ends the replica's part in its group. It stays busy, so that only the caller goes on to remove it.
func (r *replica) stop() {
	r.stopped, r.busy = true, true
	r.group.Stop()
	r.StatusChanged(host.Status{})
	r.queue = nil
}

// StatusChanged implements host.Machine.
func (r *replica) StatusChanged(s host.Status) {
	r.registry.noteChange(r.id)
	r.proposer.statusChanged(s)
}

// OpenSnapshot implements host.Machine.
func (r *replica) OpenSnapshot() host.SnapshotSource { return newSnapshotSource(r) }

// ReceiveSnapshot implements host.Machine.
func (r *replica) ReceiveSnapshot(p host.Progress, header []byte) (host.SnapshotSink, error) {
	return newSnapshotSink(r, p, header)
}

// Apply implements host.Machine.
func (r *replica) Apply(entries []raftimpl.Entry) {
	r.queue = entries
	if !r.converting {
		r.applyNext()
	}
}

func (r *replica) applyNext() {
	e := r.queue[0]
	if e.Kind == raftimpl.EntryEmpty {
		r.skip(e.Position, multiregion.ResultDone)
		return
	}
	var c multiregion.Command
	decode := func() (err error) {
		c, err = multiregion.DecodeCommand(e.Data)
		return err
	}
	if len(e.Data) > largeCommand {
		r.busy = true
		r.config.FlushTracker.Run("applying a region's log", decode, func() {
			r.busy = false
			r.applyCommand(c, e.Position)
		})
	} else if err := decode(); err != nil {
		r.config.Fail(err)
	} else {
		r.applyCommand(c, e.Position)
	}
}

// applyCommand passes a command to the function that applies it. That function
// ends the entry with skip, persist or persistState, in this step or a later one.
// The effect must depend only on the command and the replica's state, so that
// all replicas of the region agree.
func (r *replica) applyCommand(c multiregion.Command, at raftimpl.Position) {
	switch c := c.(type) {
	case *multiregion.Batch:
		applyBatch(r, c, at)
	case multiregion.Split:
		applySplit(r, c, at)
	case multiregion.ChangeReplicas:
		applyChangeReplicas(r, c, at)
	case multiregion.PrepareMerge:
		applyPrepareMerge(r, c, at)
	case multiregion.AcceptMerge:
		applyAcceptMerge(r, c, at)
	case multiregion.CommitMerge:
		applyCommitMerge(r, c, at)
	case multiregion.RollbackMerge:
		applyRollbackMerge(r, c, at)
	}
}

// skip ends an entry that changes nothing, and stores nothing for it.
func (r *replica) skip(at raftimpl.Position, code multiregion.ResultCode) {
	r.state = r.state.after(at)
	r.finish(multiregion.Result{Code: code})
}

// transition is what an entry makes of a replica.
type transition struct {
	next *state
	// code is the answer to whoever proposed the entry. Its zero value is ResultDone.
	code multiregion.ResultCode
	// event, unless it is zero, is traced once next is published. merge is the merge that it is a step of.
	event trace.Kind
	merge multiregion.MergeID
	// child is the region that a split has made.
	child *multiregion.Descriptor
	// routine says that nothing waits for next to be flushed, except the cutting of the log.
	routine bool
	// stored runs just before next is published, and flushed once a restart would find next. Either may be nil.
	stored, flushed func()
}

// persist ends an entry that changes the replica. It runs write in a job, which must store t.next, and then publishes t.next.
func (r *replica) persist(t transition, write func() (engine.Ticket, error)) {
	var ticket engine.Ticket
	r.busy = true
	r.config.FlushTracker.Run("applying a region's log", func() (err error) {
		ticket, err = write()
		return err
	}, func() {
		r.busy = false
		r.publishStored(t, ticket)
		res := multiregion.Result{Code: t.code}
		if t.child != nil {
			res.Regions = append(res.Regions, t.child)
		}
		r.finish(res)
	})
}

// publishStored publishes a state that the write with this ticket has stored, and marks it durable once that is flushed.
func (r *replica) publishStored(t transition, ticket engine.Ticket) {
	if t.stored != nil {
		t.stored()
	}
	r.registry.publish(r, t.next)
	if t.event != 0 {
		r.config.Logger.Debug(t.event.String(), "region", r.id, "version", t.next.Epoch.Version, "merge", t.merge)
		r.config.Trace.Emit(trace.Event{Kind: t.event, Region: uint64(r.id), Merge: uint64(t.merge)})
	}
	// These are copied out of t, so that the wait for the flush does not keep each past state in memory.
	index, flushed := t.next.applied.Index, t.flushed
	flushTracker := r.config.FlushTracker
	release, afterFlush := flushTracker.Hold(t.next.subranges.SafePoint()), flushTracker.AfterFlush
	if t.routine {
		afterFlush = flushTracker.AfterRoutineFlush
	}
	afterFlush(ticket, func() {
		r.markDurable(index, release)
		if flushed != nil {
			flushed()
		}
	})
}

// persistState is persist for an entry that changes the state and no keys.
func (r *replica) persistState(t transition) {
	r.persist(t, func() (engine.Ticket, error) { return r.config.Data.Store().SetRecords(t.next.record()) })
}

// markDurable records that a restart would find the state at index. It takes
// over release, which ends the hold on that state's safe point.
func (r *replica) markDurable(index raftimpl.Index, release func()) {
	if index < r.durable || r.stopped {
		release()
		return
	}
	if !r.isDurable() {
		r.registry.noteChange(r.id)
	}
	r.releaseSafePoint()
	r.durable, r.releaseSafePoint = index, release
	r.group.Durable(index)
}

// finish answers for the entry that the state has just taken, and goes on to the next.
func (r *replica) finish(res multiregion.Result) {
	r.proposer.applied(res)
	r.queue = r.queue[1:]
	if len(r.queue) > 0 {
		r.applyNext()
		return
	}
	r.queue = nil
	r.group.Applied(r.state.progress())
}
