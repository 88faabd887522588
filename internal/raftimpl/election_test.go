package raftimpl

import "testing"

func TestSoleVoterLeadsAtOnceButCommitsOnlyFromDisk(t *testing.T) {
	c := newCluster(t, false, Membership{})
	r := c.join(id(1), firstPosition, voters(1))
	expect(t, "leader", r.Leader(), id(1))
	expect(t, "commit before the write", r.log.commit, 1)
	c.settle()
	expect(t, "applied", r.applied, []Entry{{Position: Position{2, 2}, Kind: EntryEmpty}})
}

func TestTimeoutElectsOneLeader(t *testing.T) {
	c := newCluster(t, false, voters(1, 2, 3))
	c.tick(electionTicks - 1)
	expect(t, "traffic before the timeout", len(c.traffic()), 0)
	c.tick(electionTicks)
	for _, r := range c.nodes {
		expect(t, "follows a leader", c.at(r.Leader().Node).leads(), true)
		expect(t, "term", r.Term(), 2)
	}
}

func TestFollowersStickToAWorkingLeader(t *testing.T) {
	c, leader := led(t, 3)
	c.at(3).Campaign()
	c.settle()
	c.deliver(Message{kind: msgVote, From: id(3), To: id(2), term: 9, position: Position{9, 9}})
	expect(t, "still leads", leader.leads(), true)
	expect(t, "term of a follower", c.at(2).Term(), 2)
}

func TestFollowersVoteForTheirOwnLeaderIfItCampaigns(t *testing.T) {
	c, leader := led(t, 3)
	c.restart(leader)
	leader.Campaign()
	c.settle()
	expect(t, "leads again", leader.leads(), true)
}

func TestShorterLogCannotWin(t *testing.T) {
	c, leader := led(t, 3)
	c.dead[3] = true
	c.propose(leader, "x")
	c.dead[1], c.dead[3] = true, false
	c.at(2).NodeDown(1)
	for _, u := range []campaignKind{campaignPreVote, campaignTransfer} {
		c.at(3).campaign(u)
		c.settle()
		expect(t, "leads", c.at(3).leads(), false)
	}
}

func TestVotesCountOnlyFromVoters(t *testing.T) {
	c := newCluster(t, false, Membership{Voters: ids(1, 2, 3), Learners: ids(4)})
	r := c.at(1)
	r.campaign(campaignTransfer)
	for _, from := range []ReplicaID{id(4), id(5), {2, 7}} {
		r.Step(Message{kind: msgVoteGrant, From: from, term: r.Term()})
	}
	expect(t, "leads", r.leads(), false)
}

func TestLearnerNeverCampaigns(t *testing.T) {
	c := newCluster(t, false, Membership{Voters: ids(1, 2), Learners: ids(3)})
	c.tick(3*electionTicks, 3)
	c.at(3).campaign(campaignTransfer)
	c.settle()
	expect(t, "traffic", len(c.traffic()), 0)
}

func TestTransferPicksALiveVoter(t *testing.T) {
	c := newCluster(t, false, Membership{Voters: ids(1, 2, 3), Learners: ids(4)})
	leader := c.elect(1)
	leader.TransferLeadership(4)
	expect(t, "transferring to a learner", leader.Transferring(), false)
	c.dead[2] = true
	leader.TransferLeadership(0)
	c.settle()
	expect(t, "leader", leader.Leader(), id(3))
}
