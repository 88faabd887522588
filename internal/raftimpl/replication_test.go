package raftimpl

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/hmetcd/hmetcd/internal/wire"
)

func TestBatchCostsThreeMessagesAFollower(t *testing.T) {
	c, leader := led(t, 3)
	c.traffic()
	for range 99 {
		_, _ = leader.Propose([]byte("x"))
	}
	p := c.propose(leader, "x")
	expect(t, "traffic", c.traffic(), map[messageKind]int{msgAppend: 4, msgAccept: 2})
	expect(t, "applied by a follower, with no tick", c.at(3).state, p)
	expect(t, "commit index on disk", c.at(3).disk.State.Commit, 2)
}

func TestConflictIsFoundInOneRound(t *testing.T) {
	c, old := led(t, 3)
	c.dead[1] = true
	leader := c.elect(2)
	for range 500 {
		c.propose(old, "lost")
		c.propose(leader, "kept")
	}
	c.dead[1] = false
	c.traffic()
	c.tick(heartbeatTicks, 2)
	expect(t, "rejections", c.traffic()[msgReject], 1)
	expect(t, "applied", old.applied, leader.applied)
}

func TestFlowControl(t *testing.T) {
	for _, size := range []int{1, 300 << 10} {
		c, leader := led(t, 3)
		slow := c.at(3)
		slow.diskStalled = true
		data := string(make([]byte, size))
		for range min(2*maxInflightMessages, 2*maxInflightBytes/size) {
			c.propose(leader, data)
		}
		unsynced := int(slow.LastIndex() - 2)
		if unsynced < 2 || unsynced > maxInflightMessages || unsynced*size > maxInflightBytes+2*maxMessageBytes {
			t.Fatalf("%d entries of %d bytes are in flight", unsynced, size)
		}
		slow.diskStalled = false
		c.settle()
		expect(t, "applied", slow.state, leader.state)
		for _, m := range c.sent {
			expect(t, "message is bounded", m.Size() < maxMessageBytes+1024, true)
		}
	}
}

func TestLossIsRepairedWithoutATick(t *testing.T) {
	c, leader := led(t, 3)
	c.dead[3] = true
	p := c.propose(leader, "x")
	c.dead[3] = false
	leader.Unreachable(3)
	c.settle()
	expect(t, "applied", c.at(3).state, p)
}

func TestBatchesToApply(t *testing.T) {
	c, leader := led(t, 1)
	leader.applyStalled = true
	large := bytes.Repeat([]byte("abc"), 2*maxEntryBytes)
	end := c.propose(leader, string(large))
	c.propose(leader, "after")
	batch := leader.Committed()
	var joined []byte
	for _, e := range batch {
		expect(t, "is a fragment", e.Kind == EntryFragment, e.Position != end)
		joined = append(joined, e.Data...)
	}
	expect(t, "fragments", len(batch), 6)
	expect(t, "the batch is the large proposal alone", bytes.Equal(joined, large), true)
	leader.log.commit = end.Index - 1
	expect(t, "batch while the last fragment is uncommitted", len(leader.Committed()), 0)
}

func TestProofCommitsWithNoLeader(t *testing.T) {
	c, leader := led(t, 3)
	r := c.at(3)
	r.ProveCommit(Position{4, 2})
	r.ProveCommit(Position{2, 1})
	c.lose = func(m Message) bool { return m.kind == msgAccept }
	p := c.propose(leader, "x")
	r.ProveCommit(Position{p.Index, p.Term + 1})
	expect(t, "commit after a proof of another term", r.log.commit, 2)
	r.ProveCommit(p)
	expect(t, "commit", r.log.commit, p.Index)
	c.propose(leader, "y")
	expect(t, "applied by the remembered proof", r.state, Position{4, 2})
}

func TestProofIsNoAcknowledgementToADeposedLeader(t *testing.T) {
	c, leader := led(t, 3)
	r := c.at(3)
	c.lose = func(m Message) bool { return m.kind == msgAccept }
	p := c.propose(leader, "x")
	r.ProveCommit(p)
	r.Step(Message{kind: msgAppend, From: id(2), term: 3, urgent: true, position: Position{2, 2}, entries: []Entry{{Position: Position{3, 3}}}})
	r.write()
	expect(t, "acknowledged", c.flush(r)[0].index, 0)
	expect(t, "last entry", r.log.last(), p)
}

func TestProbeBehindTheFollowersCut(t *testing.T) {
	c, leader := led(t, 3)
	c.lose = func(m Message) bool { return m.From == id(3) }
	c.propose(leader, "x")
	r := c.at(3)
	r.CutLog(99)
	r.write()
	c.restart(r)
	c.lose = nil
	f := leader.follower(id(3))
	f.nextIndex = 3
	f.probe()
	expect(t, "applied", c.propose(leader, "y"), r.state)
}

func TestUninitialisedReplica(t *testing.T) {
	c, leader := led(t, 3)
	p := c.propose(leader, "x")
	r := c.at(3)
	r.state, r.stateMembers, r.applied = Position{}, Membership{}, nil
	c.restart(r)
	c.tick(3*electionTicks, 3)
	expect(t, "campaigns", r.role, roleFollower)
	r.Step(Message{kind: msgPreVote, From: id(2), term: 3, position: Position{2, 2}})
	expect(t, "answer to a shorter log", c.flush(r)[0].kind, msgRefuse)
	c.tick(heartbeatTicks)
	expect(t, "in need of a snapshot", leader.FollowersNeedingSnapshot(), ids(3))
	expect(t, "applied", len(r.applied), 0)

	r.stateMembers = voters(1, 2, 3)
	r.Restore(firstPosition, r.stateMembers)
	expect(t, "log", r.log.last(), p)
	expect(t, "vote", r.vote, id(1))
	c.settle()
	expect(t, "in need of a snapshot", leader.FollowersNeedingSnapshot(), nil)
	expect(t, "applied", r.state, p)
}

func TestStartReconcilesLogAndState(t *testing.T) {
	stored := Stored{State: HardState{Term: 4, Vote: id(2), Commit: 5}, Cut: Position{5, 2}, Entries: []Entry{{Position: Position{6, 2}}, {Position: Position{7, 2}}}}
	config := newCluster(t, false, Membership{}).config
	for _, test := range []struct {
		state, last Position
		term        Term
		vote        ReplicaID
		lacksState  bool
	}{
		{state: Position{6, 2}, last: Position{7, 2}, term: 4, vote: id(2)},
		{state: Position{6, 3}, last: Position{6, 3}, term: 4, vote: id(2)},
		{state: Position{9, 5}, last: Position{9, 5}, term: 5},
		{state: Position{3, 2}, last: Position{7, 2}, term: 4, vote: id(2), lacksState: true},
	} {
		r := NewReplica(config, StartState{ID: id(1), Stored: stored, Synced: true, Applied: test.state, Members: voters(1, 2)})
		expect(t, "last", r.log.last(), test.last)
		expect(t, "term", r.term, test.term)
		expect(t, "vote", r.vote, test.vote)
		expect(t, "lacks state", r.lacksState(), test.lacksState)
		expect(t, "rewrites", r.HasWrite(), test.state == test.last)
	}
}

func TestCutWithin(t *testing.T) {
	c, leader := led(t, 1)
	for range 10 {
		c.propose(leader, string(make([]byte, 1000-entryOverhead)))
	}
	for limit, want := range map[int64]Index{0: 10, 999: 10, 1000: 9, 3500: 7, 8000: 2, 1 << 20: 1} {
		expect(t, "cut", leader.CutWithin(10, limit), want)
	}
}

func TestDamagedMessagesFailOrAreWellFormed(t *testing.T) {
	m := Message{kind: msgAppend, term: 3, position: Position{4, 2}, entries: []Entry{{Position: Position{5, 2}, Data: []byte("x")}, {Position: Position{6, 3}}}}
	random, failures := rand.New(rand.NewPCG(1, 2)), 0
	for range 20000 {
		var w wire.Writer
		m.Encode(&w)
		w[random.IntN(len(w))] = byte(random.Uint32())
		r := wire.NewReader(w)
		got := DecodeMessage(r, 1, 2)
		if r.Finish() != nil {
			failures++
			continue
		}
		for i, e := range got.entries {
			expect(t, "index", e.Index, got.position.Index+Index(i)+1)
			expect(t, "term is in order", got.position.Term <= e.Term && e.Term <= got.term, true)
		}
	}
	expect(t, "some failed", failures > 0, true)
}
