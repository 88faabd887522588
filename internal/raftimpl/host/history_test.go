package host

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// history is what one group has done on all nodes, and checks Raft's promises against it.
type history struct {
	*world
	id       raftimpl.GroupID
	maySleep bool

	first, latest state
	states        map[raftimpl.Index]state
	// commits holds each applied position, with a term no lower than the one that committed it.
	commits     []commit
	highestTerm raftimpl.Term
	leaders     map[raftimpl.Term]raftimpl.ReplicaID
	proposed    map[raftimpl.Position]uint64
	highestRead raftimpl.Index
}

type commit struct {
	raftimpl.Position
	by raftimpl.Term
}

func newHistory(w *world, id raftimpl.GroupID, maySleep bool, voters []raftimpl.NodeID) *history {
	first := state{Progress: Progress{Position: firstPosition}, sum: uint64(id)}
	for _, node := range voters {
		first.Members.Voters = append(first.Members.Voters, raftimpl.ReplicaID{Node: node, Serial: 1})
	}
	return &history{
		world: w, id: id, maySleep: maySleep, first: first, latest: first,
		states:   map[raftimpl.Index]state{1: first},
		leaders:  map[raftimpl.Term]raftimpl.ReplicaID{},
		proposed: map[raftimpl.Position]uint64{},
	}
}

func (h *history) machines() (ms []*testMachine) {
	for _, n := range h.nodes {
		if m := n.machines[h.id]; m != nil {
			ms = append(ms, m)
		}
	}
	return ms
}

func (h *history) on(node raftimpl.NodeID) *testMachine { return h.node(node).machines[h.id] }

// leader returns the running leader of the highest term, or nil.
func (h *history) leader() (leader *testMachine) {
	for _, n := range h.nodes {
		m := n.machines[h.id]
		if m != nil && m.group.leads() && (leader == nil || m.group.Status().Term > leader.group.Status().Term) {
			leader = m
		}
	}
	return leader
}

// statusChanged checks election safety and leader completeness.
func (h *history) statusChanged(m *testMachine, s Status) {
	h.highestTerm = max(h.highestTerm, s.Term)
	if s.Leader != m.id.Node {
		return
	}
	if other, ok := h.leaders[s.Term]; ok {
		m.must(other == m.id, fmt.Sprintf("%v also led term %d", other, s.Term))
		return
	}
	h.leaders[s.Term] = m.id
	h.reached["election"]++
	log := m.group.replica.Stored()
	for _, c := range h.commits {
		if c.by < s.Term && c.Index > log.Cut.Index {
			e, ok := entryAt(log, c.Index)
			m.must(ok && e.Position == c.Position, fmt.Sprintf("the leader lacks the committed entry %v", c.Position))
		}
	}
}

func entryAt(log raftimpl.Stored, i raftimpl.Index) (raftimpl.Entry, bool) {
	if i <= log.Cut.Index || i > log.Cut.Index+raftimpl.Index(len(log.Entries)) {
		return raftimpl.Entry{}, false
	}
	return log.Entries[i-log.Cut.Index-1], true
}

// applied checks state machine safety, and returns the state after e.
func (h *history) applied(m *testMachine, before state, e raftimpl.Entry) state {
	after := before.after(e)
	if e.Index <= h.latest.Index {
		h.checkState(m, after)
		return after
	}
	m.must(before.Position == h.latest.Position, fmt.Sprintf("applied %v after %v", e.Position, before.Position))
	sum, wasProposed := h.proposed[e.Position]
	opensTerm := e.Kind == raftimpl.EntryEmpty && len(e.Data) == 0
	m.must(opensTerm || wasProposed && sum == digest(0, e.Data), "applied what was not proposed")
	h.latest, h.states[e.Index] = after, after
	h.commits = append(h.commits, commit{e.Position, h.highestTerm})
	switch {
	case e.Index > before.Index+1 && e.Kind == raftimpl.EntryEmpty:
		h.reached["fragments dropped"]++
	case e.Index > before.Index+1:
		h.reached["fragments joined"]++
	case len(after.Members.Voters) != len(before.Members.Voters):
		h.reached["change of voters"]++
	default:
		h.reached["commit"]++
	}
	return after
}

func (h *history) checkState(m *testMachine, s state) {
	first := h.states[s.Index]
	if first.Position != s.Position || first.sum != s.sum || !slices.Equal(first.replicas(), s.replicas()) {
		m.must(false, fmt.Sprintf("has state %v where another had %v", s, first))
	}
}

// checkLogs checks log matching: logs that share a position share all before it.
func (h *history) checkLogs() {
	machines := h.machines()
	var logs []raftimpl.Stored
	for i, m := range machines {
		log := m.group.replica.Stored()
		for j, otherLog := range logs {
			shared := false
			for _, e := range slices.Backward(log.Entries) {
				other, ok := entryAt(otherLog, e.Index)
				if shared = shared || ok && other.Term == e.Term; !ok || !shared {
					continue
				}
				if other.Term != e.Term || other.Kind != e.Kind || !bytes.Equal(other.Data, e.Data) {
					machines[i].must(false, fmt.Sprintf("differs from %v at %d, before a shared entry", machines[j].id, e.Index))
				}
			}
		}
		logs = append(logs, log)
	}
}

func (m *testMachine) propose(data []byte) (raftimpl.Position, error) {
	return m.record(m.group.Propose, data)
}

func (m *testMachine) change(how byte, node raftimpl.NodeID) (raftimpl.Position, error) {
	return m.record(m.group.ProposeMembership, []byte{how, byte(node)})
}

func (m *testMachine) record(propose func([]byte) (raftimpl.Position, error), data []byte) (raftimpl.Position, error) {
	p, err := propose(data)
	if err == nil {
		m.history.proposed[p] = digest(0, data)
	}
	return p, err
}

// read checks that ReadIndex is linearizable: it covers whatever any replica had
// applied, or any read had returned, when it began.
func (m *testMachine) read() {
	h := m.history
	safePoint := max(h.latest.Index, h.highestRead)
	m.waitingReads++
	m.group.ReadIndex(func(index raftimpl.Index) {
		m.must(!m.stopped, "a read ended after Stop")
		m.must(index >= safePoint, fmt.Sprintf("read index %d, but %d was visible before", index, safePoint))
		m.waitingReads--
		h.highestRead = max(h.highestRead, index)
		if m.group.leads() {
			h.reached["read on a leader"]++
		} else {
			h.reached["read on a follower"]++
		}
	})
}

// converged reports whether every live member has applied the leader's whole log.
func (h *history) converged() bool {
	leader := h.leader()
	if leader == nil || leader.group.LastIndex() != h.latest.Index {
		return false
	}
	for _, id := range h.latest.replicas() {
		if h.node(id.Node).host == nil {
			continue
		}
		m := h.on(id.Node)
		if m == nil || m.id != id || m.state.Index != h.latest.Index || m.waitingReads > 0 || m.group.Status() != leader.group.Status() {
			return false
		}
	}
	return true
}

func (h *history) awaitSleep() {
	h.t.Helper()
	awake := func(m *testMachine) bool { return !m.group.replica.Asleep() }
	h.await("sleep", func() bool { return h.converged() && !slices.ContainsFunc(h.machines(), awake) })
}

// settle waits until the group has converged, and returns its leader.
func (h *history) settle() *testMachine {
	h.t.Helper()
	h.await(fmt.Sprintf("agreement in group %d", h.id), h.converged)
	return h.leader()
}
