package raftimpl

import "testing"

func TestADeadLeaderIsReplacedWithinTwoHeartbeats(t *testing.T) {
	c, _ := led(t, 3)
	c.dead[1] = true
	c.at(2).NodeDown(1)
	c.at(3).NodeDown(1)
	c.tick(2*heartbeatTicks, 2, 3) // enough for a split vote too
	expect(t, "one of the two leads", c.at(2).leads() != c.at(3).leads(), true)
}

func TestOneBrokenLinkDeposesNobody(t *testing.T) {
	c, leader := led(t, 3)
	term := leader.Term()
	c.lose = func(m Message) bool { return m.From.Node+m.To.Node == 1+2 }
	for range 3 {
		c.at(2).NodeDown(1)
		c.tick(electionTicks)
	}
	expect(t, "leads", leader.leads(), true)
	expect(t, "terms", []Term{c.at(2).Term(), c.at(3).Term()}, []Term{term, term})
}

func TestASplitVoteIsSettledWithinAHeartbeat(t *testing.T) {
	for _, longer := range []NodeID{0, 2, 3} {
		c, leader := led(t, 3)
		if longer != 0 {
			c.dead[2+3-longer] = true
			c.propose(leader, "x")
		}
		c.dead = map[NodeID]bool{1: true}
		c.at(2).campaign(campaignTransfer)
		c.at(3).campaign(campaignTransfer)
		c.settle()
		expect(t, "somebody leads", c.at(2).leads() || c.at(3).leads(), false)
		c.tick(heartbeatTicks, 2, 3)
		expect(t, "the stronger leads", c.at(max(longer, 2)).leads(), true)
	}
}

func TestALeaderLeavesItsStalledDisk(t *testing.T) {
	c, leader := led(t, 3)
	leader.diskStalled = true
	c.propose(leader, "x")
	c.tick(electionTicks - heartbeatTicks)
	expect(t, "leads through a short stall", leader.leads(), true)
	c.tick(3 * heartbeatTicks)
	expect(t, "another leads", c.at(2).leads() || c.at(3).leads(), true)
}

func TestALeaderStaysIfEveryDiskIsStalled(t *testing.T) {
	c, leader := led(t, 3)
	for _, r := range c.nodes {
		r.diskStalled = true
	}
	c.propose(leader, "x")
	c.tick(3 * electionTicks)
	expect(t, "leads, and takes proposals", leader.leads() && !leader.Transferring(), true)
}
