package etcdserver

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// ErrRemoved is how a member stops once the cluster has let it go.
var ErrRemoved = errors.New("the member has been permanently removed from the cluster; its data directory can be deleted")

// roster keeps the network in step with the cluster's nodes. A member's own
// journal may be far behind, and name none of those that could bring it up to
// date, so it also listens to what others say. It lives on the loop.
type roster struct {
	env  multiregion.Env
	meet func([]multiregion.Address)
	// prove is told of an entry of the journal that another member has applied.
	prove func(raftimpl.Position)

	members  []journal.Member // as the journal has them
	excluded []raftimpl.NodeID
	applied  raftimpl.Position
	// polled are the nodes that the placement driver last named, stores too.
	polled []multiregion.Address
	// introduced are the members as of a later entry than this one has applied.
	introduced   []multiregion.Address
	introducedAt raftimpl.Index

	removed atomic.Bool
}

// newRoster is given the members that one with no journal yet should know.
func newRoster(env multiregion.Env, first []multiregion.Address, meet func([]multiregion.Address), prove func(raftimpl.Position)) *roster {
	r := &roster{env: env, meet: meet, prove: prove, introduced: first, introducedAt: multiregion.Origin.Index + 1}
	env.Network.Handle(channel.Introduction, r.handleIntroduction)
	env.Network.OnExcluded(r.leave)
	return r
}

// follow is told of every view.
func (r *roster) follow(v *journal.View) {
	r.env.Network.SetFormat(v.Format)
	same := func(a, b journal.Member) bool { return a.ID == b.ID && slices.Equal(a.PeerURLs, b.PeerURLs) }
	changed := r.applied.Index == 0 || len(v.Removed) != len(r.excluded) || !slices.EqualFunc(v.Members, r.members, same)
	r.members, r.excluded, r.applied = v.Members, v.Removed, v.Applied
	if r.introduced != nil && r.applied.Index >= r.introducedAt {
		r.introduced, changed = nil, true
	}
	if !changed {
		return
	}
	r.env.Network.Exclude(r.excluded)
	r.update()
}

// leave waits for a peer's word even if this member's journal shows its removal.
// Until a peer knows of it for good, the others may need this member's vote.
func (r *roster) leave() {
	if !r.removed.Swap(true) {
		r.env.Fail(ErrRemoved)
	}
}

func (r *roster) takePoll(nodes []multiregion.Address) {
	r.polled = nodes
	r.update()
}

// update gives each node the URLs of every source, since any of them may be the stale one.
func (r *roster) update() {
	sources := slices.Concat(r.introduced, r.polled)
	for _, m := range r.members {
		sources = append(sources, m.Address())
	}
	var nodes []multiregion.Address
	for _, a := range sources {
		if i := slices.IndexFunc(nodes, func(n multiregion.Address) bool { return n.ID == a.ID }); i >= 0 {
			nodes[i].PeerURLs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(nodes[i].PeerURLs, a.PeerURLs))))
		} else if !slices.Contains(r.excluded, a.ID) {
			a.PeerURLs = slices.Sorted(slices.Values(a.PeerURLs))
			nodes = append(nodes, a)
		}
	}
	r.meet(nodes)
}

// introduce stands in for the driver's polls while there is no leader, whose
// election may need the vote of a member that has never heard of the candidate.
func (r *roster) introduce() {
	var w wire.Writer
	r.applied.Encode(&w)
	for _, m := range r.members {
		m.Address().Encode(&w)
	}
	for _, m := range r.members {
		r.env.Network.Send(m.ID, channel.Introduction, w)
	}
}

func (r *roster) handleIntroduction(_ raftimpl.NodeID, payload []byte) {
	reader := wire.NewReader(payload)
	at := raftimpl.DecodePosition(reader)
	var members []multiregion.Address
	for reader.More() {
		members = append(members, multiregion.DecodeAddress(reader))
	}
	if reader.Finish() != nil || at.Index <= r.applied.Index {
		return
	}
	// A learner may be the only one to know that the other of two voters is removed.
	if r.prove(at); at.Index > r.introducedAt {
		r.introduced, r.introducedAt = members, at.Index
		r.update()
	}
}
