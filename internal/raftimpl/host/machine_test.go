package host

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
)

func digest(before uint64, data []byte) uint64 {
	return (before+uint64(crc32.ChecksumIEEE(data)))*0x9e3779b97f4a7c15 + 1
}

// state is all that a test machine holds: a digest of what it applied.
type state struct {
	Progress
	sum uint64
}

// The data of a membership entry is one of these bytes, and then the node that it concerns.
const (
	makeVoter byte = iota
	makeLearner
	remove
)

func (s state) after(e raftimpl.Entry) state {
	s.Position, s.sum = e.Position, digest(s.sum+uint64(e.Kind), e.Data)
	if e.Kind != raftimpl.EntryMembership {
		return s
	}
	id := raftimpl.ReplicaID{Node: raftimpl.NodeID(e.Data[1]), Serial: raftimpl.Serial(e.Index)}
	others := func(ids []raftimpl.ReplicaID) []raftimpl.ReplicaID {
		return slices.DeleteFunc(slices.Clone(ids), func(member raftimpl.ReplicaID) bool {
			if member.Node == id.Node {
				id = member
			}
			return member == id
		})
	}
	members := raftimpl.Membership{Voters: others(s.Members.Voters), Learners: others(s.Members.Learners)}
	switch e.Data[0] {
	case makeVoter:
		members.Voters = append(members.Voters, id)
	case makeLearner:
		members.Learners = append(members.Learners, id)
	}
	if len(members.Voters) > 0 {
		s.Members = members
	}
	return s
}

func (s state) replicas() []raftimpl.ReplicaID {
	return slices.Concat(s.Members.Voters, s.Members.Learners)
}

// testMachine is a Machine that also checks the host's side of the contract.
type testMachine struct {
	node    *testNode
	history *history
	id      raftimpl.ReplicaID
	group   *Group
	state   state

	applying, installing, stopped bool
	waitingReads                  int
	// stalled holds back the end of an Apply, which resume then brings about.
	stalled bool
	resume  func()
}

func (m *testMachine) must(holds bool, otherwise string) {
	if !holds {
		m.node.t.Helper()
		m.node.t.Fatalf("group %d, replica %v: %s\n%s", m.history.id, m.id, otherwise, m.node.describe())
	}
}

// soon runs step now or, in a rough world, perhaps later.
func (m *testMachine) soon(step func()) {
	switch n := m.node; {
	case !n.rough || n.chance(0.6):
		step()
	case n.chance(0.05):
		n.loop.After(n.within(2*electionTimeout), step)
	default:
		n.loop.After(n.within(5*time.Millisecond), step)
	}
}

func (m *testMachine) Apply(entries []raftimpl.Entry) {
	m.must(!m.stopped && !m.applying && !m.installing && m.state.Index != 0, "Apply at the wrong time")
	m.applying = true
	next := m.state
	for i, e := range entries {
		m.must(e.Kind != raftimpl.EntryFragment, "Apply got a fragment")
		m.must(e.Kind != raftimpl.EntryMembership || i == len(entries)-1, "Apply went past a membership entry")
		next = m.history.applied(m, next, e)
	}
	m.resume = func() { m.finishApply(next) }
	if !m.stalled {
		m.soon(m.resume)
	}
}

func (m *testMachine) finishApply(next state) {
	if m.stopped {
		return
	}
	removed := slices.Contains(m.state.replicas(), m.id) && !slices.Contains(next.replicas(), m.id)
	m.state, m.applying = next, false
	m.group.Applied(next.Progress)
	// The last voter may still need this replica's vote to learn of the removal.
	if removed && len(next.Members.Voters) > 1 {
		m.destroy()
		return
	}
	m.checkpoint()
}

func (m *testMachine) checkpoint() {
	n, s := m.node, m.state
	delay := time.Millisecond
	if n.rough {
		if n.chance(0.7) {
			return
		}
		delay = electionTimeout
	}
	n.loop.After(n.within(delay), func() {
		if !m.stopped {
			m.save(s)
			m.group.Durable(s.Index)
		}
	})
}

func (m *testMachine) save(s state) {
	if saved := m.node.saved[m.history.id]; saved.serial == m.id.Serial && saved.state.Index < s.Index {
		saved.state = s
		m.node.saved[m.history.id] = saved
	}
}

func (m *testMachine) stop() {
	m.stopped = true
	m.group.Stop()
	delete(m.node.machines, m.history.id)
}

func (m *testMachine) destroy() {
	m.stop()
	m.node.saved[m.history.id] = savedReplica{serial: m.id.Serial, destroyed: true}
	m.node.host.DropLog(wal.LogID{Group: m.history.id, Serial: m.id.Serial})
	m.node.reached["replica destroyed"]++
}

// initialize is what a parent region does on applying a split. It is not durable at once.
func (m *testMachine) initialize() {
	switch {
	case m.stopped || m.state.Index != 0:
	case m.installing:
		m.node.loop.After(heartbeat, m.initialize)
	default:
		m.state = m.history.first
		m.group.Initialize(m.state.Progress)
		m.node.reached["initialisation"]++
	}
}

func (m *testMachine) StatusChanged(s Status) {
	m.must(!m.stopped, "StatusChanged after Stop")
	m.history.statusChanged(m, s)
}

// A snapshot's chunk is its number and the state's digest.
func snapshotChunk(number int, sum uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte{byte(number)}, sum)
}

type testSource struct {
	*testMachine
	sum          uint64
	next, chunks int
	closed       bool
}

func (m *testMachine) OpenSnapshot() SnapshotSource {
	m.must(!m.stopped && !m.applying && !m.installing, "OpenSnapshot at the wrong time")
	m.node.openSources++
	m.must(m.node.openSources <= maxTransfers, "too many sources")
	return &testSource{testMachine: m, sum: m.state.sum, chunks: m.node.chunks}
}

func (s *testSource) Header() []byte { return snapshotChunk(s.chunks, s.sum) }

func (s *testSource) Next() ([]byte, error) {
	s.must(!s.closed && s.next <= s.chunks, "Next after the end")
	if s.node.rough && s.node.chance(0.01) {
		return nil, errors.New("injected read error")
	}
	if s.next++; s.next > s.chunks {
		return nil, io.EOF
	}
	return snapshotChunk(s.next-1, s.sum), nil
}

func (s *testSource) Close() {
	s.must(!s.closed, "source closed twice")
	s.closed = true
	s.node.openSources--
}

type testSink struct {
	*testMachine
	target                     state
	next, chunks               int
	prepared, committed, ended bool
}

func (m *testMachine) ReceiveSnapshot(p Progress, header []byte) (SnapshotSink, error) {
	m.must(!m.stopped, "ReceiveSnapshot after Stop")
	if m.node.rough && m.node.chance(0.2) {
		m.node.reached["snapshot refused"]++
		return nil, errors.New("injected refusal")
	}
	m.node.openSinks++
	m.must(m.node.openSinks <= maxTransfers, "too many sinks")
	return &testSink{testMachine: m, target: state{p, binary.BigEndian.Uint64(header[1:])}, chunks: int(header[0])}, nil
}

func (s *testSink) Write(chunk []byte) error {
	s.must(!s.ended && slices.Equal(chunk, snapshotChunk(s.next, s.target.sum)), "wrong chunk")
	if s.node.rough && s.node.chance(0.01) {
		return errors.New("injected write error")
	}
	s.next++
	return nil
}

func (s *testSink) Prepare(ready func(bool)) {
	s.must(!s.stopped && !s.ended && !s.applying && !s.installing && s.next == s.chunks, "Prepare at the wrong time")
	s.must(s.target.Index > s.state.Index, "snapshot would go back")
	s.prepared, s.installing = true, true
	s.soon(func() { ready(!s.node.rough || s.node.chance(0.9)) })
}

func (s *testSink) Commit() error {
	s.must(s.prepared && !s.ended, "Commit at the wrong time")
	s.history.checkState(s.testMachine, s.target)
	s.committed = true
	s.save(s.target)
	return nil
}

func (s *testSink) Install() {
	s.end(s.committed, "snapshot installed")
	s.state = s.target
}

func (s *testSink) Abort() { s.end(!s.committed, "snapshot aborted") }

func (s *testSink) end(allowed bool, how string) {
	s.must(allowed && !s.ended, how+" at the wrong time")
	s.ended = true
	s.installing = s.installing && !s.prepared
	s.node.openSinks--
	s.node.reached[how]++
}
