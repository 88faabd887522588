package raftimpl

import "testing"

func TestAPausedFollowerGetsEntriesOnlyIfItIsNeeded(t *testing.T) {
	for name, loseOther := range map[string]func(*cluster){
		"the other dies":          func(c *cluster) { c.dead[2] = true },
		"the other pauses":        func(c *cluster) { c.space[2] = SpacePaused },
		"the other's disk stalls": func(c *cluster) { c.at(2).diskStalled = true },
		"the other hears nothing": func(c *cluster) { c.lose = func(m Message) bool { return m.To == id(2) } },
	} {
		t.Run(name, func(t *testing.T) {
			c, leader := led(t, 3)
			c.space[3] = SpacePaused
			before := c.at(3).LastIndex()
			expect(t, "applied", c.propose(leader, "x"), c.at(2).state)
			c.tick(5 * electionTicks)
			expect(t, "the paused follower's log", c.at(3).LastIndex(), before)
			expect(t, "its leader", c.at(3).Leader(), id(1))

			loseOther(c)
			p := c.propose(leader, "y")
			c.tick(electionTicks + 2*heartbeatTicks)
			expect(t, "applied", leader.state, p)
			expect(t, "term", leader.Term(), 2)
		})
	}
}

func TestAPausedLearnerGetsNoEntries(t *testing.T) {
	c := newCluster(t, false, Membership{Voters: ids(1), Learners: ids(2)})
	leader := c.elect(1)
	c.tick(heartbeatTicks)
	c.space[2] = SpacePaused
	p := c.propose(leader, "x")
	c.tick(electionTicks)
	expect(t, "the learner's log", c.at(2).LastIndex(), p.Index-1)
	c.space[2] = SpaceAmple
	c.tick(heartbeatTicks)
	expect(t, "applied", c.at(2).state, p)
}

func TestAGroupSleepsThoughItsPausedFollowerIsBehindTheLog(t *testing.T) {
	c, leader := sleeping(t, voters(1, 2, 3))
	c.space[3] = SpacePaused
	c.propose(leader, "x")
	p := c.propose(leader, "y")
	expect(t, "replicated", leader.Replicated(), p.Index)
	leader.CutLog(p.Index)
	c.tick(2 * electionTicks)
	expect(t, "replicates to it", leader.ReplicatesTo(id(3)), false)
	c.expectSleep()
	c.traffic()
	c.tick(10 * electionTicks)
	expect(t, "traffic", len(c.traffic()), 0)

	c.space[3] = SpaceAmple
	c.at(3).Wake()
	c.tick(2 * heartbeatTicks)
	expect(t, "in need of a snapshot", leader.FollowersNeedingSnapshot(), ids(3))
	expect(t, "replicates to it", leader.ReplicatesTo(id(3)), true)
}

func TestAPausedFollowerStandsInWhileTheOtherWaitsForASnapshot(t *testing.T) {
	c, leader := led(t, 3)
	c.dead[2] = true
	c.propose(leader, "x")
	leader.CutLog(c.propose(leader, "y").Index)
	c.dead[2], c.space[3] = false, SpacePaused
	c.tick(2 * heartbeatTicks)
	expect(t, "in need of a snapshot", leader.FollowersNeedingSnapshot(), ids(2))
	p := c.propose(leader, "z")
	expect(t, "applied", leader.state, p)
}
