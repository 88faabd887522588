package raftimpl

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	heartbeatTicks = 2
	electionTicks  = 20
)

var firstPosition = Position{1, 1}

func id(node NodeID) ReplicaID { return ReplicaID{node, 1} }

func ids(nodes ...NodeID) (list []ReplicaID) {
	for _, node := range nodes {
		list = append(list, id(node))
	}
	return list
}

func voters(nodes ...NodeID) Membership { return Membership{Voters: ids(nodes...)} }

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// cluster drives replicas by hand. Nothing happens but what a test asks for.
type cluster struct {
	t        *testing.T
	config   *Config
	maySleep bool
	nodes    []*testReplica // in the order they joined
	dead     map[NodeID]bool
	space    map[NodeID]Space
	lose     func(Message) bool
	sent     []Message // since the last call of traffic
}

// testReplica is a replica with a disk and a machine, either of which can stall.
type testReplica struct {
	*Replica
	disk                      Stored
	state                     Position
	stateMembers              Membership
	applied                   []Entry
	diskStalled, applyStalled bool
}

func newCluster(t *testing.T, maySleep bool, members Membership) *cluster {
	c := &cluster{t: t, maySleep: maySleep, dead: map[NodeID]bool{}, space: map[NodeID]Space{}}
	c.config = &Config{
		HeartbeatTicks: heartbeatTicks, ElectionTicks: electionTicks,
		Rand: rand.New(rand.NewPCG(1, 2)), Alive: func(n NodeID) bool { return !c.dead[n] },
		Space: func(n NodeID) Space { return c.space[n] },
	}
	for _, id := range slices.Concat(members.Voters, members.Learners) {
		c.join(id, firstPosition, members)
	}
	c.settle()
	return c
}

// led returns a cluster of voters 1 to n, in which 1 leads term 2 and entry 2 is applied.
func led(t *testing.T, n NodeID) (*cluster, *testReplica) {
	var members Membership
	for node := range n {
		members.Voters = append(members.Voters, id(node+1))
	}
	c := newCluster(t, false, members)
	return c, c.elect(1)
}

func (c *cluster) join(id ReplicaID, state Position, members Membership) *testReplica {
	r := &testReplica{state: state, stateMembers: members}
	r.Replica = NewReplica(c.config, StartState{ID: id, Applied: state, Members: members, MaySleep: c.maySleep})
	c.nodes = append(c.nodes, r)
	return r
}

// restart keeps only the disk, and the machine's state as the test left it.
func (c *cluster) restart(r *testReplica) {
	r.Replica = NewReplica(c.config, StartState{
		ID: r.id, Stored: r.disk, Synced: true, Applied: r.state, Members: r.stateMembers, MaySleep: c.maySleep,
	})
}

func (c *cluster) at(node NodeID) *testReplica {
	for _, r := range c.nodes {
		if r.id.Node == node {
			return r
		}
	}
	return nil
}

// write does a whole write at once.
func (r *testReplica) write() { r.finishWrite(r.TakeWrite()) }

// finishWrite puts the result of a TakeWrite on the disk.
func (r *testReplica) finishWrite(w Stored, whole bool) {
	if !whole {
		kept := slices.DeleteFunc(slices.Clone(r.disk.Entries), func(e Entry) bool {
			return e.Index <= w.Cut.Index || len(w.Entries) > 0 && e.Index >= w.Entries[0].Index
		})
		w.Entries = append(kept, w.Entries...)
	}
	r.disk = w
	r.Written()
}

// apply takes a membership entry's data for the encoded members.
func (r *testReplica) apply() bool {
	batch := r.Committed()
	if len(batch) == 0 {
		return false
	}
	last := batch[len(batch)-1]
	if last.Kind == EntryMembership {
		r.stateMembers = DecodeMembership(wire.NewReader(last.Data))
	}
	r.applied, r.state = append(r.applied, batch...), last.Position
	r.Applied(last.Index, r.stateMembers)
	return true
}

func (r *testReplica) change(members Membership) error {
	var w wire.Writer
	members.Encode(&w)
	_, err := r.ProposeMembership(w)
	return err
}

func (r *testReplica) leads() bool { return r.role == roleLeader }

// flush returns r's messages, as they come out of the wire format.
func (c *cluster) flush(r *testReplica) (messages []Message) {
	r.Flush(func(m Message) {
		var w wire.Writer
		m.Encode(&w)
		reader := wire.NewReader(w)
		messages = append(messages, DecodeMessage(reader, m.From.Node, m.To.Node))
		if err := reader.Finish(); err != nil || len(w) > m.Size() {
			c.t.Fatalf("a message of size %d took %d bytes and decoded with %v", m.Size(), len(w), err)
		}
	})
	return messages
}

func (c *cluster) deliver(messages ...Message) {
	for _, m := range messages {
		c.sent = append(c.sent, m)
		for _, r := range c.nodes {
			addressed := r.id == m.To || m.To.Node == 0 && r.id != m.From
			if addressed && !c.dead[m.From.Node] && !c.dead[r.id.Node] && (c.lose == nil || !c.lose(m)) {
				r.Step(m)
			}
		}
	}
}

// settle does all the work there is, without letting time pass.
func (c *cluster) settle() {
	for busy, rounds := true, 0; busy; rounds++ {
		if rounds > 1000 {
			c.t.Fatal("the replicas never stop talking")
		}
		busy = false
		for _, r := range c.nodes {
			applied := !r.applyStalled && r.apply()
			written := !r.diskStalled && r.HasWrite()
			if written {
				r.write()
			}
			messages := c.flush(r)
			c.deliver(messages...)
			busy = busy || applied || written || len(messages) > 0
		}
	}
}

// tick lets time pass for the given nodes, or for all.
func (c *cluster) tick(n int, nodes ...NodeID) {
	for range n {
		for _, r := range c.nodes {
			if len(nodes) == 0 || slices.Contains(nodes, r.id.Node) {
				r.Tick()
			}
		}
		c.settle()
	}
}

// elect frees everybody from their leader, and lets node campaign.
func (c *cluster) elect(node NodeID) *testReplica {
	c.t.Helper()
	for _, r := range c.nodes {
		if !c.dead[r.id.Node] && len(r.members.Voters) > 1 {
			r.becomeFollower()
		}
	}
	r := c.at(node)
	r.Campaign()
	c.settle()
	expect(c.t, "elected", r.leads(), true)
	return r
}

func (c *cluster) propose(r *testReplica, data string) Position {
	c.t.Helper()
	p, err := r.Propose([]byte(data))
	expect(c.t, "error of Propose", err, nil)
	c.settle()
	return p
}

func (c *cluster) change(r *testReplica, members Membership) {
	c.t.Helper()
	expect(c.t, "error of ProposeMembership", r.change(members), nil)
	c.settle()
}

// traffic counts the messages of each kind since its last call.
func (c *cluster) traffic() map[messageKind]int {
	counts := map[messageKind]int{}
	for _, m := range c.sent {
		counts[m.kind]++
	}
	c.sent = nil
	return counts
}
