package leader

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/sequencer"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
)

// raftGroup is what membership uses of the journal's Raft group.
type raftGroup interface {
	Status() host.Status
	// Match returns the last index that a replica is known to have.
	Match(raftimpl.ReplicaID) raftimpl.Index
	TransferLeadership(to raftimpl.NodeID)
}

// membership finishes the changes of members that clients began. A client's request
// only marks a member as joining or leaving. The placement driver then moves
// replicas, and reports here when the regions have followed.
type membership struct {
	self   raftimpl.NodeID
	nodes  Nodes
	group  raftGroup
	view   func() *journal.View
	submit func(sequencer.Decision)
}

// Members returns the committed members.
func (m *membership) Members() (all []multiregion.Member) {
	for _, member := range m.view().Members {
		all = append(all, multiregion.Member{Address: member.Address(), Learner: member.Learner, Stage: member.Stage})
	}
	return all
}

// Joined settles a member that has its replicas. It does nothing if the member has
// changed since the driver looked, as by a promotion that the regions have yet to follow.
func (m *membership) Joined(seen multiregion.Member) {
	m.submit(sequencer.Decision{Decide: func(s *journal.State) (journal.Record, bool) {
		member, _ := s.Member(seen.ID)
		if member.Stage != multiregion.Joining || member.Learner != seen.Learner {
			return journal.Record{}, false
		}
		member.Stage = multiregion.Settled
		return journal.Record{Effect: member}, true
	}})
}

// Drained removes a leaving member that has no replicas left, if the others keep a
// live quorum. A leader does not remove itself. It hands over and lets its successor
// do that, so that the cluster need not wait out an election timeout.
func (m *membership) Drained(id raftimpl.NodeID) {
	if id == m.self {
		m.handOverToBestVoter()
		return
	}
	var alive []raftimpl.NodeID
	for _, member := range m.view().Members {
		if m.nodes.Alive(member.ID) {
			alive = append(alive, member.ID)
		}
	}
	m.submit(sequencer.Decision{Decide: func(s *journal.State) (journal.Record, bool) {
		_, found := s.Member(id)
		return journal.Record{Effect: journal.RemoveMember{ID: id}}, found && hasQuorumWithout(s.Members, id, alive)
	}})
}

// hasQuorumWithout reports whether most of the voters other than id are alive. Other
// leaving members count, since they still vote, so the dead among them may have to go first.
func hasQuorumWithout(members []journal.Member, id raftimpl.NodeID, alive []raftimpl.NodeID) bool {
	var live, dead int
	for _, member := range members {
		switch {
		case member.ID == id || member.Learner:
		case slices.Contains(alive, member.ID):
			live++
		default:
			dead++
		}
	}
	return live > dead
}

// HandOver starts to transfer the journal's leadership to another member.
func (m *membership) HandOver(to raftimpl.NodeID) { m.group.TransferLeadership(to) }

// handOverToBestVoter chooses, of the live voters that are not leaving, the one with the longest log.
func (m *membership) handOverToBestVoter() {
	var best raftimpl.ReplicaID
	for _, voter := range m.view().Voters() {
		id := raftimpl.ReplicaID{Node: voter.ID}
		if m.nodes.Alive(voter.ID) && m.group.Match(id) > m.group.Match(best) {
			best = id
		}
	}
	if best.Node != 0 && !m.group.Status().Transferring {
		m.group.TransferLeadership(best.Node)
	}
}

// hasCaughtUp applies etcd's rule for a promotion: the learner has nine tenths of the log.
// It must also be alive and have room on its disk. If the log is long, a learner that
// has stopped can still meet etcd's rule, and the quorum would then miss its vote.
func (m *membership) hasCaughtUp(learner raftimpl.NodeID) bool {
	match := m.group.Match(raftimpl.ReplicaID{Node: learner})
	return m.nodes.Alive(learner) && !m.nodes.Space(learner).IsShort() && 10*match >= 9*m.view().Applied.Index
}
