package raftimpl

import "testing"

const ticksToSleep = (idleHeartbeatsToSleep + 2) * heartbeatTicks

func sleeping(t *testing.T, members Membership) (*cluster, *testReplica) {
	c := newCluster(t, true, members)
	leader := c.elect(1)
	c.expectSleep()
	return c, leader
}

func (c *cluster) expectSleep() {
	c.t.Helper()
	c.tick(ticksToSleep)
	for _, r := range c.nodes {
		expect(c.t, "asleep", r.Asleep() || c.dead[r.id.Node], true)
	}
}

func TestSleepAndWake(t *testing.T) {
	c, leader := sleeping(t, voters(1, 2, 3))
	expect(t, "applied", c.propose(leader, "x"), c.at(3).state)
	c.expectSleep()
	c.at(2).Read()
	c.settle()
	expect(t, "read index", c.at(2).readIndex(), 3)
	c.expectSleep()
	c.at(3).Wake()
	c.expectSleep()
	c.traffic()
	c.tick(10 * electionTicks)
	expect(t, "traffic", len(c.traffic()), 0)
	expect(t, "term", leader.Term(), 2)
}

func TestOnlyALiveFollowerKeepsTheLeaderAwake(t *testing.T) {
	c, leader := sleeping(t, voters(1, 2, 3))
	c.lose = func(m Message) bool { return m.To == id(3) }
	p := c.propose(leader, "x")
	c.tick(2 * ticksToSleep)
	expect(t, "asleep", leader.Asleep(), false)
	expect(t, "replicated", c.at(2).Replicated(), 2)
	c.dead[3], c.lose = true, nil
	c.expectSleep()
	expect(t, "replicated", c.at(2).Replicated(), p.Index)
	c.dead[3] = false
	leader.NodeUp(3)
	c.settle()
	expect(t, "applied", c.at(3).state, p)
}

func TestSleepersElectSoonAfterTheLeadersNodeDies(t *testing.T) {
	c, _ := sleeping(t, voters(1, 2, 3))
	c.dead[1] = true
	c.at(2).NodeDown(1)
	c.at(3).NodeDown(1)
	c.tick(electionTicks/2 + 1)
	expect(t, "somebody leads", c.at(2).leads() || c.at(3).leads(), true)
}

func TestWokenLeaderWithoutQuorumStepsDown(t *testing.T) {
	c, leader := sleeping(t, voters(1, 2, 3))
	c.dead[2], c.dead[3] = true, true
	leader.Wake()
	c.tick(electionTicks + heartbeatTicks)
	expect(t, "leads", leader.leads(), false)
}

func TestLearnerFindsASleepingLeader(t *testing.T) {
	c, _ := sleeping(t, Membership{Voters: ids(1), Learners: ids(2)})
	learner := c.at(2)
	c.restart(learner)
	learner.Read()
	c.tick(2 * electionTicks)
	expect(t, "read index", learner.readIndex(), 2)
}

func TestNobodySleepsUnderALeaderThatHasLeft(t *testing.T) {
	c, leader := sleeping(t, voters(1, 2, 3))
	offer := leader.appendMessage(leader.follower(id(2)))
	offer.To = id(2)
	// The removal is applied late, after the followers have taken an offer to sleep, and no transferee hears of it.
	c.at(2).setMembers(voters(2, 3))
	expect(t, "asleep once it has applied the removal", c.at(2).Asleep(), false)
	c.at(2).Step(offer)
	expect(t, "asleep after a late offer", c.at(2).Asleep(), false)
}
