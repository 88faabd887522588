package replica

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// maxPending bounds the commands that pile up on a leader without a quorum.
const maxPending = 4

// caller is the sender of a proposal, who waits for its result.
type caller struct {
	node    raftimpl.NodeID
	attempt multiregion.AttemptID
}

func (c caller) answer(network peer.Network, res multiregion.Result) {
	network.Send(c.node, channel.RegionResult, res.Encode(c.attempt))
}

// proposer is a replica's work as its region's leader: it puts commands into
// the log, and answers their callers once they are applied.
type proposer struct {
	replica *replica
	// pending are the commands that are logged and not yet answered, in log order.
	pending []pendingCommand
	// split is the latest request for a split, while a job looks for the region's middle. Otherwise it is nil.
	split *pendingSplit
}

type pendingCommand struct {
	caller caller
	entry  raftimpl.Position
	kind   multiregion.CommandKind
}

// propose takes an encoded command. A split and a change of replicas first need what only the leader knows.
func (p *proposer) propose(who caller, data []byte) {
	if multiregion.KindOf(data) == multiregion.KindBatch {
		// A batch may be too large to decode on the loop.
		p.log(who, data)
		return
	}
	switch c, _ := multiregion.DecodeCommand(data); c := c.(type) {
	case nil:
		p.replyWith(who, multiregion.ResultRefused)
	case multiregion.Split:
		proposeSplit(p, who, c)
	case multiregion.ChangeReplicas:
		proposeChangeReplicas(p, who, c)
	default:
		p.log(who, data)
	}
}

func (p *proposer) log(who caller, data []byte) {
	kind := multiregion.KindOf(data)
	propose := p.replica.group.Propose
	if kind == multiregion.KindChangeReplicas {
		propose = p.replica.group.ProposeMembership
	}
	if len(p.pending) < maxPending {
		if entry, err := propose(data); err == nil {
			p.pending = append(p.pending, pendingCommand{who, entry, kind})
			return
		}
	}
	p.replyWith(who, multiregion.ResultUndecided)
}

// applied is told of each entry that the replica has applied, and answers for it if this leader proposed it.
func (p *proposer) applied(res multiregion.Result) {
	r := p.replica
	if len(p.pending) == 0 || p.pending[0].entry != r.state.applied {
		return
	}
	command := p.pending[0]
	p.pending = slices.Delete(p.pending, 0, 1)
	if command.kind == multiregion.KindPrepareMerge && res.Code == multiregion.ResultDone {
		answerPrepareMerge(r, command.caller)
		return
	}
	res.Entry = command.entry
	p.reply(command.caller, res)
}

// statusChanged answers the callers whose commands were logged in a term that this node no longer leads.
func (p *proposer) statusChanged(s host.Status) {
	config := p.replica.config
	for len(p.pending) > 0 && (s.Leader != config.Self || p.pending[0].entry.Term != s.Term) {
		p.pending[0].caller.answer(config.Network, multiregion.Result{Code: multiregion.ResultNotLeader, Leader: s.Leader})
		p.pending = p.pending[1:]
	}
}

// reply adds the region's descriptor to a result, so that a caller with a stale one learns better.
func (p *proposer) reply(who caller, res multiregion.Result) {
	r := p.replica
	res.Leader = r.config.Self
	res.Regions = append([]*multiregion.Descriptor{r.state.Descriptor}, res.Regions...)
	who.answer(r.config.Network, res)
}

func (p *proposer) replyWith(who caller, code multiregion.ResultCode) {
	p.reply(who, multiregion.Result{Code: code})
}
