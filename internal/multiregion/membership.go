package multiregion

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/trace"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// caughtUp is how many entries a replica may lack and still count as keeping up.
const caughtUp = maxProposals

// changeReplicas adds, promotes or removes one replica. A removed replica runs
// on until the driver collects it: others may need its vote to learn of the change.
type changeReplicas struct {
	epoch   Epoch
	members raftimpl.Membership
}

func (c changeReplicas) encode(w *wire.Writer) {
	w.Byte(commandChangeReplicas)
	c.epoch.encode(w)
	c.members.Encode(w)
}

// propose holds the change back until the region would work well after it.
func (c changeReplicas) propose(r *replica, who caller) {
	s, self := r.state, raftimpl.ReplicaID{Node: r.node.env.Self, Serial: r.serial}
	keepsUp := func(id raftimpl.ReplicaID) bool {
		match := r.group.Match(id)
		return r.group.TakesEntries(id) && match > 0 && match+caughtUp >= r.group.LastIndex()
	}
	ready, promotedReady := 0, true
	for _, id := range c.members.Voters {
		if keepsUp(id) {
			ready++
		} else if !slices.Contains(s.Members.Voters, id) {
			promotedReady = false
		}
	}
	switch {
	case c.epoch != s.Epoch:
		r.reply(who, result{fate: refused})
	case !r.isDurable() || !promotedReady || 2*ready <= len(c.members.Voters):
		r.group.Wake()
		r.reply(who, result{fate: unanswered})
	case !slices.Contains(c.members.Voters, self):
		r.group.TransferLeadership(0)
		r.reply(who, result{fate: unanswered})
	default:
		r.log(who, encodeCommand(c))
	}
}

func (c changeReplicas) apply(r *replica, at raftimpl.Position) {
	if c.epoch != r.state.Epoch || r.state.merge != 0 {
		r.skip(at, refused)
		return
	}
	next := r.state.nextEpoch(at)
	next.Epoch.ConfVer++
	next.Members = c.members
	r.commitState(transition{next: next, event: trace.ReplicasChanged})
}
