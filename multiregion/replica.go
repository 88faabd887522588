package multiregion

import (
	"github.com/hmetcd/hmetcd/mvcc/engine"
	"github.com/hmetcd/hmetcd/raftimpl"
	"github.com/hmetcd/hmetcd/raftimpl/host"
)

// maxProposals bounds the commands that wait on a leader without a quorum.
const maxProposals = 4

// replica is this node's copy of a region: the host.Machine of its group.
type replica struct {
	node  *Node
	group *host.Group
	state *state
	// reported is the state that the host was last told of, while a batch is
	// applied. Its floor is held, since a snapshot may be taken of it.
	reported        *state
	releaseReported func()
	// queue is the rest of the host's batch. Its first entry is being applied.
	queue     []raftimpl.Entry
	proposals []proposal // in log order
	// durable is the index of the state that a restart would find, and
	// releaseFloor ends the hold on that state's floor.
	durable      raftimpl.Index
	releaseFloor func()
}

type proposal struct {
	caller caller
	at     raftimpl.Position
}

func (r *replica) leads() bool { return r.group.Status().Leader == r.node.env.Self }

func (r *replica) propose(who caller, data []byte) {
	if len(r.proposals) == maxProposals {
		r.node.answer(who, result{verdict: unanswered})
		return
	}
	at, err := r.group.Propose(data)
	if err != nil {
		r.node.answer(who, result{verdict: notLeader, leader: r.group.Status().Leader})
		return
	}
	r.proposals = append(r.proposals, proposal{who, at})
}

// StatusChanged implements host.Machine.
func (r *replica) StatusChanged(s host.Status) {
	for len(r.proposals) > 0 && (s.Leader != r.node.env.Self || r.proposals[0].at.Term != s.Term) {
		r.node.answer(r.proposals[0].caller, result{verdict: notLeader, leader: s.Leader})
		r.proposals = r.proposals[1:]
	}
}

// Apply implements host.Machine.
func (r *replica) Apply(entries []raftimpl.Entry) {
	r.reported, r.queue = r.state, entries
	r.releaseReported = r.node.env.Keeper.Hold(r.state.floor())
	r.applyNext()
}

func (r *replica) applyNext() {
	e := r.queue[0]
	if e.Kind == raftimpl.EntryEmpty {
		r.skip(e.Position, done)
		return
	}
	c, err := decodeCommand(e.Data)
	if err != nil {
		r.node.env.Fail(err)
		return
	}
	c.apply(r, e.Position)
}

// skip finishes an entry that changes nothing.
func (r *replica) skip(at raftimpl.Position, v verdict) {
	r.state = r.state.after(at)
	r.finish(result{verdict: v})
}

// commit runs write in a job. It must store next, which then becomes the state.
func (r *replica) commit(next *state, write func() (engine.Ticket, error)) {
	var ticket engine.Ticket
	r.node.env.Keeper.Run("applying a region's log", func() (err error) {
		ticket, err = write()
		return err
	}, func() {
		r.node.publish(r.state, next)
		r.state = next
		release := r.node.env.Keeper.Hold(next.floor())
		r.node.env.Keeper.AfterFlush(ticket, func() { r.flushed(next.applied.Index, release) })
		r.finish(result{verdict: done})
	})
}

// flushed says that a restart would find a newer state, whose floor is held by release.
func (r *replica) flushed(index raftimpl.Index, release func()) {
	if index < r.durable {
		release()
		return
	}
	r.releaseFloor()
	r.durable, r.releaseFloor = index, release
	r.group.Durable(index)
}

// finish ends the entry that the state has just taken.
func (r *replica) finish(res result) {
	if len(r.proposals) > 0 && r.proposals[0].at == r.state.applied {
		res.at, res.leader = r.state.applied, r.node.env.Self
		r.node.answer(r.proposals[0].caller, res)
		r.proposals = r.proposals[1:]
	}
	if r.queue = r.queue[1:]; len(r.queue) > 0 {
		r.applyNext()
		return
	}
	r.reported, r.queue = nil, nil
	r.releaseReported()
	r.group.Applied(r.state.progress())
}
