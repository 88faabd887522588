package replica

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// maxLag is how many entries a replica may lack and still count as keeping up.
const maxLag = maxPending

// proposeChangeReplicas logs a change only if the region would work well after
// it: a new voter must be keeping up, and so must a majority of the voters.
// Otherwise the result is undecided, and the placement driver asks again.
func proposeChangeReplicas(p *proposer, who caller, c multiregion.ChangeReplicas) {
	r := p.replica
	keepsUp := func(id raftimpl.ReplicaID) bool {
		match := r.group.Match(id)
		return r.group.TakesEntries(id) && match > 0 && match+maxLag >= r.group.LastIndex()
	}
	keepingUp, newVoterLags := 0, false
	for _, id := range c.Members.Voters {
		if keepsUp(id) {
			keepingUp++
		} else if !slices.Contains(r.state.Members.Voters, id) {
			newVoterLags = true
		}
	}
	self := raftimpl.ReplicaID{Node: r.config.Self, Serial: r.serial}
	switch {
	case c.Epoch != r.state.Epoch:
		p.replyWith(who, multiregion.ResultRefused)
	case !r.isDurable() || newVoterLags || 2*keepingUp <= len(c.Members.Voters):
		r.group.Wake()
		p.replyWith(who, multiregion.ResultUndecided)
	case !slices.Contains(c.Members.Voters, self):
		// A leader leaves its own removal to its successor.
		r.group.TransferLeadership(0)
		p.replyWith(who, multiregion.ResultUndecided)
	default:
		p.log(who, multiregion.EncodeCommand(c))
	}
}

// applyChangeReplicas takes the new membership. A replica that it removes runs on
// until the driver has it destroyed, because the others may need its vote to learn of the change.
func applyChangeReplicas(r *replica, c multiregion.ChangeReplicas, at raftimpl.Position) {
	if c.Epoch != r.state.Epoch || r.state.merge != 0 {
		r.skip(at, multiregion.ResultRefused)
		return
	}
	next := r.state.nextEpoch(at)
	next.Epoch.ConfVer++
	next.Members = c.Members
	r.persistState(transition{next: next, event: trace.ReplicasChanged})
}
