package cluster

import (
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/service"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

func (n *simNode) destroy() {
	n.crash()
	n.removed = true
}

func (n *simNode) remove(other *simNode) {
	n.submit(&write{body: &pb.MemberRemoveRequest{ID: uint64(other.id)}})
}

func (s *script) addLearner() *simNode {
	s.t.Helper()
	before := len(s.model.members)
	s.leader().submit(&write{body: &pb.MemberAddRequest{PeerURLs: []string{"learner"}, IsLearner: true}})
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
		s.expect(s.sim.RunUntil(10*time.Second, func() bool { return len(s.model.members) == 1 }), "the removals did not end")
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
			if len(stays.parts.Journal.View().Removed) == 0 {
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
	first := s.leader().submit(&write{body: promote})
	s.pass(5 * time.Second)
	again := s.leader().submit(&write{body: promote})
	s.pass(simElection)
	s.expect(first.applied && again.applied && first.err == nil && again.err == nil, "the promotions ended with %v and %v", first.err, again.err)

	copied := s.traced[trace.SnapshotInstalled]
	s.settle()
	s.expect(s.traced[trace.SnapshotInstalled] == copied, "a region was copied again")
	s.expect(slices.ContainsFunc(s.regionOf(0).Members.Voters, func(id raftimpl.ReplicaID) bool { return id.Node == learner.id }), "it has no vote")
}

func TestTheStrictCheckDoesNotCountOnAMemberThatHasJustDied(t *testing.T) {
	healthy := func() *script {
		s := newScript(t, 1, func(s *shape) { s.strictReconfig = true })
		s.pass(5 * time.Second) // The check counts on a member once it has been connected for this long.
		return s
	}
	add, remove := &pb.MemberAddRequest{PeerURLs: []string{"new"}}, &pb.MemberRemoveRequest{ID: 2}
	for _, change := range []proto.Message{add, remove} {
		s := healthy()
		s.expectAnswer(s.node(1), change, nil)
	}
	s := healthy()
	s.node(3).destroy()
	s.pass(simHeartbeat / 2)
	s.expectAnswer(s.node(1), remove, service.ErrUnhealthy)
	s.expectAnswer(s.node(1), add, service.ErrUnhealthy)
	s.expectAnswer(s.node(1), &pb.MemberRemoveRequest{ID: 3}, nil)
}
