package etcdserver

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/trace"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func (n *simNode) destroy() {
	n.crash()
	n.removed = true
}

func (n *simNode) remove(other *simNode) {
	n.submit(&request{body: &pb.MemberRemoveRequest{ID: uint64(other.id)}})
}

func (n *simNode) quorum() quorum {
	connected := func(id raftimpl.NodeID) bool { return n.env.Host.AliveFor(id, healthyFor) }
	return quorum{&n.core.journal.View().Summary, n.env.Host.Alive, connected}
}

func (s *script) addLearner() *simNode {
	s.t.Helper()
	before := len(s.model.members)
	s.leader().submit(&request{body: &pb.MemberAddRequest{PeerURLs: []string{"learner"}, IsLearner: true}})
	s.await("the learner to settle", func() bool {
		return len(s.model.members) > before && s.model.members[before].Stage == multiregion.Settled
	})
	s.pass(simElection)
	return s.node(s.model.members[before].ID)
}

func TestOfTwoMembersThatLeaveTheDeadOneGoesFirst(t *testing.T) {
	for seed := range uint64(4) {
		s := newScript(t, seed)
		stays, live, dead := s.node(1), s.node(2), s.node(3)
		dead.destroy()
		s.pass(3 * simElection)
		stays.remove(live)
		// Given time, the regions begin moves that the dead member holds up.
		s.pass(time.Duration(seed%2) * 3 * time.Second)
		stays.remove(dead)
		s.expect(s.runUntil(10*time.Second, func() bool { return len(s.model.members) == 1 }), "the removals did not end")
		s.settle()
	}
}

func TestTheLastVoterSurvivesAPowerCutAsTheOtherIsRemoved(t *testing.T) {
	for _, withLearner := range []bool{false, true} {
		ahead := 0
		for seed := range uint64(12) {
			s := newScript(t, seed, func(s *shape) { s.members = 2 })
			if withLearner {
				s.addLearner()
			}
			stays := s.leader()
			leaves := s.node(3 - stays.id)
			stays.remove(leaves)
			s.await("the intent", func() bool { return s.model.members[s.model.member(leaves.id)].Stage == multiregion.Leaving })
			stays.loop.jobDelay = simHeartbeat
			s.await("the removal", func() bool { return s.model.member(leaves.id) < 0 })
			if len(stays.core.journal.View().Removed) == 0 {
				ahead++
			}
			stays.crash()
			s.pass(time.Second)
			stays.start()
			s.await("the survivor to lead", func() bool { return s.leader() == stays })
			s.await("the other to stop", func() bool { return leaves.removed })
		}
		if ahead == 0 {
			t.Error("no other member ever applied the removal before the leader")
		}
	}
}

func TestALearnerThatIsDownAtItsPromotionKeepsItsReplicas(t *testing.T) {
	s := newScript(t, 1)
	learner := s.addLearner()
	promote := &pb.MemberPromoteRequest{ID: uint64(learner.id)}
	learner.crash()
	first := s.leader().submit(&request{body: promote})
	s.pass(5 * time.Second)
	again := s.leader().submit(&request{body: promote})
	s.pass(simElection)
	s.expect(first.answered && again.answered && first.err == nil && again.err == nil, "the promotions ended with %v and %v", first.err, again.err)

	copied := s.traced[trace.SnapshotInstalled]
	s.settle()
	s.expect(s.traced[trace.SnapshotInstalled] == copied, "a region was copied again")
	s.expect(slices.ContainsFunc(s.regionOf(0).Members.Voters, func(id raftimpl.ReplicaID) bool { return id.Node == learner.id }), "it has no vote")
}

func TestTheStrictCheckDoesNotCountOnAMemberThatHasJustDied(t *testing.T) {
	s := newScript(t, 1)
	s.pass(healthyFor)
	asked := s.node(1)
	s.expect(asked.quorum().mayRemove(2) == nil && asked.quorum().mayAdd(false) == nil, "a healthy cluster refuses changes")
	s.node(3).crash()
	s.pass(simHeartbeat / 2)
	s.expect(errors.Is(asked.quorum().mayRemove(2), ErrUnhealthy), "a live member may be removed")
	s.expect(errors.Is(asked.quorum().mayAdd(false), ErrUnhealthy), "a member may be added")
	s.expect(asked.quorum().mayRemove(3) == nil, "the dead member may not be removed")
}
