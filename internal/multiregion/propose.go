package multiregion

import (
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
)

const (
	// maxProposals bounds the commands that wait on a leader without a quorum.
	maxProposals = 4
	// localPoll is the pause of a step that waits for another replica.
	localPoll = 2 * time.Millisecond
)

// proposal is a command that this leader owes an answer to.
type proposal struct {
	caller caller
	at     raftimpl.Position
	kind   byte
}

// propose takes a command on the leader. Some need what only it knows first.
func (r *replica) propose(who caller, data []byte) {
	if data[0] == commandBatch {
		r.log(who, data)
		return
	}
	switch c, _ := decodeCommand(data); c := c.(type) {
	case nil:
		r.reply(who, result{fate: refused})
	case split:
		c.propose(r, who)
	case changeReplicas:
		c.propose(r, who)
	default:
		r.log(who, data)
	}
}

func (r *replica) log(who caller, data []byte) {
	propose := r.group.Propose
	if data[0] == commandChangeReplicas {
		propose = r.group.ProposeMembership
	}
	if len(r.proposals) < maxProposals {
		if at, err := propose(data); err == nil {
			r.proposals = append(r.proposals, proposal{who, at, data[0]})
			return
		}
	}
	r.reply(who, result{fate: unanswered})
}

func (r *replica) reply(who caller, res result) {
	res.leader, res.regions = r.node.env.Self, append([]*Descriptor{r.state.Descriptor}, res.regions...)
	r.node.answer(who, res)
}

// answerProposal follows each entry that is applied.
func (r *replica) answerProposal(res result) {
	if len(r.proposals) == 0 || r.proposals[0].at != r.state.applied {
		return
	}
	p := r.proposals[0]
	r.proposals, res.at = slices.Delete(r.proposals, 0, 1), p.at
	if p.kind == commandPrepareMerge && res.fate == done {
		r.replyOnceEverywhere(p.caller, r.state.Descriptor, r.node.env.Loop.Now().Add(r.node.env.ElectionTimeout/2))
		return
	}
	r.reply(p.caller, res)
}

// replyOnceEverywhere answers a prepareMerge only when every replica has it on
// disk. Each can then reach the frozen state alone, after its group is gone.
func (r *replica) replyOnceEverywhere(who caller, frozen *Descriptor, deadline time.Time) {
	lacksIt := func(id raftimpl.ReplicaID) bool { return r.group.Match(id) < frozen.Since.Index }
	switch env := r.node.env; {
	case !r.leads() || r.state.Descriptor != frozen || env.Loop.Now().After(deadline):
		r.reply(who, result{fate: unanswered})
	case slices.ContainsFunc(frozen.Replicas(), lacksIt):
		env.Loop.After(localPoll, func() { r.replyOnceEverywhere(who, frozen, deadline) })
	default:
		r.reply(who, result{fate: done})
	}
}

// StatusChanged implements host.Machine.
func (r *replica) StatusChanged(s host.Status) {
	r.node.reporter.note(r.id)
	for len(r.proposals) > 0 && (s.Leader != r.node.env.Self || r.proposals[0].at.Term != s.Term) {
		r.node.answer(r.proposals[0].caller, result{fate: notLeader, leader: s.Leader})
		r.proposals = r.proposals[1:]
	}
}
