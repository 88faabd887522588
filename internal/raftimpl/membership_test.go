package raftimpl

import "testing"

func TestSecondVoterCommitsBeforeItStarts(t *testing.T) {
	c, leader := led(t, 1)
	c.change(leader, voters(1, 2))
	expect(t, "members", leader.members, voters(1, 2))
	p := c.propose(leader, "x")
	expect(t, "committed alone", leader.log.commit == p.Index, false)
}

func TestChangeOfTwoVotersPanics(t *testing.T) {
	c, leader := led(t, 3)
	defer func() { expect(t, "panicked", recover() != nil, true) }()
	c.change(leader, voters(1, 2, 4))
}

func TestNoCampaignBeforeACommittedChangeIsApplied(t *testing.T) {
	c, leader := led(t, 3)
	r := c.at(2)
	r.applyStalled = true
	c.change(leader, voters(1, 2, 3, 4))
	leader.TransferLeadership(2)
	c.settle()
	expect(t, "role", r.role, roleFollower)
	r.applyStalled = false
	c.settle()
	expect(t, "leads once it has applied", r.leads(), true)
}

func TestLastVoterRemembersTheOthersRemoval(t *testing.T) {
	c, leader := led(t, 2)
	c.change(leader, voters(1))
	c.dead[2] = true
	leader.state, leader.stateMembers = firstPosition, voters(1, 2)
	c.restart(leader)
	c.settle()
	expect(t, "leads", leader.leads(), true)
}

func TestAcknowledgementsCountOnlyFromVoters(t *testing.T) {
	c := newCluster(t, false, Membership{Voters: ids(1, 2, 3), Learners: ids(4)})
	leader := c.elect(1)
	c.dead[2], c.dead[3] = true, true
	p := c.propose(leader, "x")
	leader.Step(Message{kind: msgAccept, From: ReplicaID{2, 7}, term: 2, position: p, index: p.Index})
	expect(t, "the learner's match", leader.Match(id(4)), p.Index)
	expect(t, "commit", leader.log.commit, 2)
}

func TestRemovalCommitsWhatTheSmallerQuorumHas(t *testing.T) {
	c, leader := led(t, 2)
	leader.applyStalled = true
	c.change(leader, voters(1))
	c.dead[2] = true
	p := c.propose(leader, "x")
	leader.applyStalled = false
	c.settle()
	expect(t, "applied", leader.state, p)
}

func TestRemovedFollowerLearnsOfItAndHearsNoMore(t *testing.T) {
	c, leader := led(t, 3)
	c.change(leader, voters(1, 2))
	expect(t, "its members", c.at(3).members, voters(1, 2))
	c.propose(leader, "x")
	expect(t, "its log", c.at(3).LastIndex(), 3)
}

func TestVoteRequestTellsALearnerOfItsPromotion(t *testing.T) {
	c := newCluster(t, false, Membership{Voters: ids(1), Learners: ids(2)})
	leader := c.at(1)
	expect(t, "error", leader.change(voters(1, 2)), nil)
	leader.disk, _ = leader.TakeWrite()
	_, _ = leader.Propose([]byte("sent, but not written"))
	c.deliver(c.flush(leader)...)
	leader.disk.Entries = leader.Stored().Entries[:2]
	leader.state, leader.stateMembers = Position{3, 2}, voters(1, 2)
	c.restart(leader)
	c.tick(4 * electionTicks)
	expect(t, "leader", leader.Leader(), id(2))
}

func TestRefusalTellsTheLastVoterOfARemoval(t *testing.T) {
	c, leader := led(t, 2)
	c.lose = func(m Message) bool { return m.From == id(1) && m.commit.Index > 2 || m.kind == msgTimeoutNow }
	leader.applyStalled = true
	c.change(leader, voters(2))
	c.propose(leader, "makes the removed log the longer one")
	leader.applyStalled = false
	c.settle()
	c.lose = nil
	c.tick(2 * electionTicks)
	expect(t, "leads", c.at(2).leads(), true)
}
