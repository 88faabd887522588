package raftimpl

import "testing"

func (r *testReplica) readIndex() Index {
	_, index := r.TakeRead()
	return index
}

func TestReadsShareARound(t *testing.T) {
	c, leader := led(t, 3)
	c.traffic()
	first := leader.Read()
	expect(t, "ID of a second read", leader.Read(), first)
	expect(t, "index before the round", leader.readIndex(), 0)
	expect(t, "ID of a read during the round", leader.Read(), first+1)
	c.settle()
	answered, index := leader.TakeRead()
	expect(t, "answered", answered, first+1)
	expect(t, "index", index, 2)
	expect(t, "traffic of two rounds", c.traffic(), map[messageKind]int{msgAppend: 4, msgAccept: 4})
}

func TestReadNeedsAQuorumOfVoters(t *testing.T) {
	c := newCluster(t, false, Membership{Voters: ids(1, 2, 3, 4, 5), Learners: ids(6)})
	c.elect(1)
	c.dead[3], c.dead[4], c.dead[5] = true, true, true
	readers := []*testReplica{c.at(1), c.at(2), c.at(6)}
	for _, r := range readers {
		r.Read()
	}
	c.tick(2 * heartbeatTicks)
	for _, r := range readers {
		expect(t, "index without a quorum", r.readIndex(), 0)
	}
	c.dead[3] = false
	c.tick(heartbeatTicks)
	for _, r := range readers {
		expect(t, "index", r.readIndex(), 2)
	}
}

func TestAnswerFromBeforeARestartIsIgnored(t *testing.T) {
	c, leader := led(t, 3)
	r := c.at(2)
	r.Read()
	c.deliver(c.flush(r)...)
	answer := c.flush(leader)
	c.restart(r)
	r.Read()
	c.flush(r)
	c.deliver(answer...)
	expect(t, "index", r.readIndex(), 0)
}

func TestLostReadIsRetried(t *testing.T) {
	c, _ := led(t, 3)
	r := c.at(2)
	r.Read()
	c.flush(r)
	c.tick(heartbeatTicks)
	expect(t, "index", r.readIndex(), 2)
}
