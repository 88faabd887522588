package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	simMaxMembers  = 6
	simMaxLearners = 2
)

// The model's members are the journal's latest, in the order that they came.
func (m *model) member(id raftimpl.NodeID) int {
	return slices.IndexFunc(m.members, func(member journal.Member) bool { return member.ID == id })
}

func (m *model) learners() int {
	return len(slices.DeleteFunc(slices.Clone(m.members), func(member journal.Member) bool { return !member.Learner }))
}

// owners returns the regions that accept writes, as their furthest replicas have them.
func (w *world) owners() (regions []*multiregion.Descriptor) {
	for _, rp := range w.history.newest {
		if !rp.Frozen {
			regions = append(regions, rp.Region)
		}
	}
	return regions
}

func votesIn(region *multiregion.Descriptor, node raftimpl.NodeID) bool {
	return slices.ContainsFunc(region.Members.Voters, func(id raftimpl.ReplicaID) bool { return id.Node == node })
}

// takeMember holds the regions to what the member's stage promises, and does an operator's part.
func (m *model) takeMember(member journal.Member) {
	w, i := m.w, m.member(member.ID)
	if i < 0 {
		n := w.addNode(member.ID, false)
		for _, other := range m.members {
			n.peers = append(n.peers, other.Address())
		}
		m.members = append(m.members, member)
		w.sim.After(w.within(3*simElection), n.start)
		w.reached[fmt.Sprint("member added, learner: ", member.Learner)]++
		return
	}
	old := m.members[i]
	if m.members[i] = member; old.Learner && !member.Learner {
		w.reached["learner promoted"]++
	}
	if old.Stage != multiregion.Joining || member.Stage != multiregion.Settled || member.Learner || w.placement.Replicas > 0 {
		return
	}
	for _, region := range w.owners() {
		if !votesIn(region, member.ID) {
			w.fatalf("member %v has joined, but has no vote in %s", member.ID, describeRegion(region))
		}
	}
}

func (m *model) takeRemoval(id raftimpl.NodeID) {
	w := m.w
	for _, region := range w.owners() {
		if votesIn(region, id) {
			w.fatalf("member %v is removed, but has a vote in %s", id, describeRegion(region))
		}
	}
	m.members = slices.Delete(m.members, m.member(id), m.member(id)+1)
	w.reached["member removed"]++
}

// acknowledgeRemoval is the first moment at which MemberRemove can return: another
// member has applied it. That often destroys the removed one.
func (w *world) acknowledgeRemoval(n *simNode) {
	if n.acknowledged {
		return
	}
	if n.acknowledged = true; w.stormy && w.chance(0.5) {
		n.removed = true
		w.sim.After(0, pick(w.rand, n.crash, func() {
			n.crash()
			w.cutAllPower()
		}))
	}
}

func (w *world) addSomeMember() {
	if len(w.model.members) < simMaxMembers {
		add := &pb.MemberAddRequest{PeerURLs: []string{fmt.Sprint(w.rand.Uint64())}, IsLearner: w.chance(0.6)}
		w.anyMember(func(n *simNode) { n.submit(&write{body: add}) })
	}
}

func (w *world) promoteSome() {
	for _, m := range w.model.members {
		if m.Learner && w.chance(0.5) {
			w.anyMember(func(n *simNode) { n.submit(&write{body: &pb.MemberPromoteRequest{ID: uint64(m.ID)}}) })
		}
	}
}

func (w *world) removeSomeMember() {
	remove := &pb.MemberRemoveRequest{ID: uint64(pick(w.rand, w.model.members...).ID)}
	if id := raftimpl.NodeID(remove.ID); w.doomed != nil {
		if len(slices.DeleteFunc(slices.Clone(w.model.members), func(m journal.Member) bool {
			return m.ID == id || w.doomed[m.ID] || m.Learner || m.Stage != multiregion.Settled
		})) < 3 {
			return
		}
		w.doomed[id] = true
	}
	w.anyMember(func(n *simNode) { n.submit(&write{body: remove}) })
}

func changesMembers(req *write) bool {
	switch req.body.(type) {
	case *pb.MemberAddRequest, *pb.MemberPromoteRequest, *pb.MemberRemoveRequest:
		return true
	}
	return false
}

// Call and Send reach only the nodes that the caller has an address for, as a real transport's do.
func (t tappedNetwork) Call(ctx context.Context, to raftimpl.NodeID, ch channel.ID, request []byte) ([]byte, error) {
	if !t.knows(to) {
		return nil, errors.New("no address")
	}
	return t.Network.Call(ctx, to, ch, request)
}

func (t tappedNetwork) knows(id raftimpl.NodeID) bool {
	return id == t.node.id || slices.Contains(t.run.known, id)
}
