package multiregion

import (
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// largeCommand is the size from which decoding could keep the loop from its heartbeats.
const largeCommand = 1 << 20

// replica is this node's copy of a region: the host.Machine of its group.
type replica struct {
	node   *Node
	id     RegionID
	serial raftimpl.Serial
	group  *host.Group
	// state is nil until a snapshot or its parent's split gives it one. Meanwhile it only votes.
	state *state

	// busy says that a job is at work on the replica. Nothing else may change or remove its record then.
	busy    bool
	stopped bool
	// merged says that the journal knows the region to be merged away.
	merged bool

	// queue is the rest of the host's batch. Its first entry is being applied.
	queue []raftimpl.Entry

	// durable is the index of the state that a restart would find, or zero if
	// it would find none. releaseSafePoint ends the hold on that state's safe point.
	durable          raftimpl.Index
	releaseSafePoint func()
	// lastSplit is the index of the last split applied. Until that is durable,
	// this replica's old record is all that a restart would find of the child.
	lastSplit raftimpl.Index

	proposals []proposal // in log order
	// survey is the latest call for a split, while a job looks for the middle.
	survey *survey
}

func (r *replica) leads() bool { return !r.stopped && r.group.Status().Leader == r.node.env.Self }

// isDurable reports whether a restart would find the replica, and every region split off from it.
func (r *replica) isDurable() bool { return r.durable != 0 && r.durable >= r.lastSplit }

// stop ends the replica's part in its group. It stays busy until it is removed.
func (r *replica) stop() {
	r.stopped, r.busy = true, true
	r.group.Stop()
	r.StatusChanged(host.Status{})
	r.queue = nil
}

// Apply implements host.Machine.
func (r *replica) Apply(entries []raftimpl.Entry) {
	r.queue = entries
	r.applyNext()
}

func (r *replica) applyNext() {
	e := r.queue[0]
	if e.Kind == raftimpl.EntryEmpty {
		r.skip(e.Position, done)
		return
	}
	var c command
	decode := func() (err error) {
		c, err = decodeCommand(e.Data)
		return err
	}
	if len(e.Data) > largeCommand {
		r.busy = true
		r.node.env.FlushTracker.Run("applying a region's log", decode, func() {
			r.busy = false
			c.apply(r, e.Position)
		})
	} else if err := decode(); err != nil {
		r.node.env.Fail(err)
	} else {
		c.apply(r, e.Position)
	}
}

// skip finishes an entry that changes nothing.
func (r *replica) skip(at raftimpl.Position, v fate) {
	r.state = r.state.after(at)
	r.finish(result{fate: v})
}

// transition is what an entry makes of a replica.
type transition struct {
	next *state
	fate fate
	// event, if not empty, is logged with the merge that it belongs to.
	event trace.Kind
	merge mergeID
	// born is the region that a split has made.
	born *Descriptor
	// stored, if not nil, runs just before next becomes the state, and flushed
	// once a restart would find it.
	stored, flushed func()
}

// commit runs write in a job. It must store t.next, which then becomes the state.
func (r *replica) commit(t transition, write func() (engine.Ticket, error)) {
	flushTracker := r.node.env.FlushTracker
	var ticket engine.Ticket
	r.busy = true
	flushTracker.Run("applying a region's log", func() (err error) {
		ticket, err = write()
		return err
	}, func() {
		if r.busy = false; t.stored != nil {
			t.stored()
		}
		if r.node.publish(r, t.next); t.event != 0 {
			r.node.env.Logger.Debug(t.event.String(), "region", r.id, "version", t.next.Epoch.Version, "merge", t.merge)
			r.node.env.Trace.Emit(trace.Event{Kind: t.event, Region: uint64(r.id), Merge: uint64(t.merge)})
		}
		index, release, flushed := t.next.applied.Index, flushTracker.Hold(t.next.safePoint()), t.flushed
		flushTracker.AfterFlush(ticket, func() {
			if r.flushed(index, release); flushed != nil {
				flushed()
			}
		})
		res := result{fate: t.fate}
		if t.born != nil {
			res.regions = append(res.regions, t.born)
		}
		r.finish(res)
	})
}

// commitState is commit for an entry that changes the state and no keys.
func (r *replica) commitState(t transition) {
	r.commit(t, func() (engine.Ticket, error) { return r.node.env.Store.SetRecords(t.next.record()) })
}

// flushed says that a restart would find a newer state, whose safe point is held by release.
func (r *replica) flushed(index raftimpl.Index, release func()) {
	if index < r.durable || r.stopped {
		release()
		return
	}
	if !r.isDurable() {
		r.node.reporter.note(r.id)
	}
	r.releaseSafePoint()
	r.durable, r.releaseSafePoint = index, release
	r.group.Durable(index)
}

// finish ends the entry that the state has just taken.
func (r *replica) finish(res result) {
	r.answerProposal(res)
	if r.queue = r.queue[1:]; len(r.queue) > 0 {
		r.applyNext()
		return
	}
	r.queue = nil
	r.group.Applied(r.state.progress())
}
