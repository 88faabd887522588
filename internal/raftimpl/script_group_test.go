package raftimpl

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// scriptedGroup is the Raft group that a script drives. It stands in for the
// host, but moves no message and lets no time pass unless a command says so.
//
// It also checks Raft's safety properties by itself, so that -update cannot
// record a violation of one as expected output.
type scriptedGroup struct {
	t     *testing.T
	where string // the command that is running, for failures

	cluster *cluster
	nodes   []*scriptedNode
	network []Message          // sent and not yet delivered, oldest first
	blocked map[[2]NodeID]bool // by sender and receiver

	output strings.Builder
	quiet  bool

	// These hold what any replica has ever done, for the safety checks.
	leaders       map[Term]NodeID
	applied       map[Index]Term
	highestCommit Index
}

// scriptedNode is one replica, with what its host would keep for it.
type scriptedNode struct {
	*testReplica
	shown        observation // its state as the output last described it
	writing      *scriptedWrite
	waitingReads []scriptedRead
}

// scriptedWrite is a write that has begun and is not yet synced.
type scriptedWrite struct {
	Stored
	whole bool
}

type scriptedRead struct {
	id ReadID
	// mustCover is the highest commit index of any replica when the read began.
	mustCover Index
}

func (s *scriptedGroup) fatalf(format string, args ...any) {
	s.t.Helper()
	s.t.Fatalf("%s\n%s", s.where, fmt.Sprintf(format, args...))
}

func (s *scriptedGroup) printf(format string, args ...any) {
	if !s.quiet {
		s.output.WriteString(outputIndent + fmt.Sprintf(format, args...) + "\n")
	}
}

func (s *scriptedGroup) node(id NodeID) *scriptedNode {
	for _, n := range s.nodes {
		if n.id.Node == id {
			return n
		}
	}
	return nil
}

func (s *scriptedGroup) isDown(id NodeID) bool { return s.node(id) == nil || s.cluster.dead[id] }

// work lets a replica apply and write until it has nothing more to do, then
// collects its answered reads and its messages.
func (s *scriptedGroup) work(n *scriptedNode) {
	if s.isDown(n.id.Node) {
		return
	}
	for busy := true; busy; {
		s.showChanges(n)
		busy = s.apply(n)
		if !busy && !n.diskStalled && (n.writing != nil || n.HasWrite()) {
			s.sync(n)
			busy = true
		}
	}
	s.finishReads(n)
	for _, m := range s.cluster.flush(n.testReplica) {
		s.send(m)
	}
	s.showChanges(n)
}

func (s *scriptedGroup) showChanges(n *scriptedNode) {
	now := observe(n.Replica)
	for _, change := range now.changesSince(n.shown) {
		s.printf("%v %s", n.id.Node, change)
	}
	n.shown = now
	s.highestCommit = max(s.highestCommit, n.CommitIndex())
	if n.leads() {
		if other, ok := s.leaders[n.term]; ok && other != n.id.Node {
			s.fatalf("unsafe: %v and %v both lead term %d", other, n.id.Node, n.term)
		}
		s.leaders[n.term] = n.id.Node
	}
}

func (s *scriptedGroup) apply(n *scriptedNode) bool {
	before := len(n.applied)
	if n.applyStalled || !n.apply() {
		return false
	}
	batch := n.applied[before:]
	s.printf("%v applies %s", n.id.Node, describeEntries(batch))
	for _, e := range batch {
		if term, ok := s.applied[e.Index]; ok && term != e.Term {
			s.fatalf("unsafe: entry %d was applied with term %d, and now with term %d", e.Index, term, e.Term)
		}
		s.applied[e.Index] = e.Term
	}
	return true
}

func (n *scriptedNode) beginWrite() {
	if n.writing == nil {
		w, whole := n.TakeWrite()
		n.writing = &scriptedWrite{w, whole}
	}
}

// sync ends the write that has begun, or else does one from start to end.
func (s *scriptedGroup) sync(n *scriptedNode) {
	n.beginWrite()
	w := n.writing
	n.writing = nil
	s.printf("%v syncs %s", n.id.Node, describeWrite(n.disk, w.Stored))
	n.finishWrite(w.Stored, w.whole)
}

func (s *scriptedGroup) finishReads(n *scriptedNode) {
	id, index := n.TakeRead()
	for index != 0 && len(n.waitingReads) > 0 && n.waitingReads[0].id <= id {
		if mustCover := n.waitingReads[0].mustCover; index < mustCover {
			s.fatalf("unsafe: %v reads at index %d, but %d was committed before the read began", n.id.Node, index, mustCover)
		}
		s.printf("%v gets read index %d", n.id.Node, index)
		n.waitingReads = n.waitingReads[1:]
	}
}

func (s *scriptedGroup) send(m Message) {
	switch {
	case m.To.Node == 0:
		for _, n := range s.nodes {
			if n.id != m.From {
				m.To = n.id
				s.send(m)
			}
		}
	case s.isDown(m.To.Node) || s.blocked[[2]NodeID{m.From.Node, m.To.Node}]:
		s.printf("%s (lost)", describeMessage(m))
	default:
		s.printf("%s", describeMessage(m))
		s.network = append(s.network, m)
	}
}

// take removes the selected messages from the network, and returns them.
func (s *scriptedGroup) take(selected func(Message) bool) (taken []Message) {
	var kept []Message
	for _, m := range s.network {
		if selected(m) {
			taken = append(taken, m)
		} else {
			kept = append(kept, m)
		}
	}
	s.network = kept
	return taken
}

// deliver gives each node all its messages and then lets it work, as one turn
// of the host's loop would. It reports whether there were any messages.
func (s *scriptedGroup) deliver(messages []Message) bool {
	for _, n := range s.nodes {
		for _, m := range messages {
			if m.To == n.id && !s.isDown(n.id.Node) {
				n.Step(m)
			}
		}
		s.work(n)
	}
	return len(messages) > 0
}

// settle delivers the messages among the given nodes until there are no more.
func (s *scriptedGroup) settle(among []*scriptedNode) {
	isAmong := func(m Message) bool {
		return slices.Contains(among, s.node(m.From.Node)) && slices.Contains(among, s.node(m.To.Node))
	}
	for rounds := 0; s.deliver(s.take(isAmong)); rounds++ {
		if rounds > 100 {
			s.fatalf("the replicas never stop talking")
		}
	}
}
