package sequencer

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// maxMembers keeps the polls, and the nodes' pings of each other, small.
const maxMembers = 256

func (d *decider) publish(id raftimpl.NodeID, req *pb.Member) journal.Record {
	member, found := d.state.Member(id)
	if !found {
		return journal.Record{}
	}
	member.Name, member.ClientURLs = req.Name, req.ClientURLs
	if member.Stage == multiregion.Added {
		member.Stage = multiregion.Joining
	}
	return journal.Record{Effect: member}
}

// hasRival reports whether a store, or a member other than m, has one of m's peer URLs.
func (d *decider) hasRival(m journal.Member, storeURLs []string) bool {
	taken := slices.Clone(storeURLs)
	for _, other := range d.state.Members {
		if other.ID != m.ID {
			taken = append(taken, other.PeerURLs...)
		}
	}
	return slices.ContainsFunc(m.PeerURLs, func(url string) bool { return slices.Contains(taken, url) })
}

func (d *decider) addMember(req *pb.MemberAddRequest, storeURLs []string) journal.Record {
	added := journal.Member{PeerURLs: req.PeerURLs, Learner: req.IsLearner, Stage: multiregion.Added}
	learners := slices.DeleteFunc(slices.Clone(d.state.Members), func(m journal.Member) bool { return !m.Learner })
	switch {
	case d.hasRival(added, storeURLs):
		return refuse(journal.ErrPeerURLExists)
	case added.Learner && len(learners) >= d.maxLearners:
		return refuse(journal.ErrTooManyLearners)
	case len(d.state.Members) >= maxMembers:
		return refuse(journal.ErrTooManyRequests)
	}
	for taken := true; taken; {
		added.ID = raftimpl.NodeID(d.rand.Uint64())
		_, taken = d.state.Member(added.ID)
		taken = taken || added.ID == 0 || slices.Contains(d.state.Removed, added.ID)
	}
	return journal.Record{Outcome: journal.Outcome{Member: added.ID}, Effect: added}
}

// removeMember only logs the intent. The member goes once the regions have left it.
func (d *decider) removeMember(id raftimpl.NodeID) journal.Record {
	member, found := d.state.Member(id)
	holdsRegions := func(m journal.Member) bool { return m.ID != id && m.Stage != multiregion.Added }
	switch {
	case !found:
		return refuse(journal.ErrMemberNotFound)
	case !slices.ContainsFunc(d.state.Voters(), holdsRegions):
		return refuse(journal.ErrNotEnoughStarted)
	}
	member.Stage = multiregion.Leaving
	return journal.Record{Effect: member}
}

func (d *decider) updateMember(req *pb.MemberUpdateRequest, storeURLs []string) journal.Record {
	member, found := d.state.Member(raftimpl.NodeID(req.ID))
	switch member.PeerURLs = req.PeerURLs; {
	case !found:
		return refuse(journal.ErrMemberNotFound)
	case d.hasRival(member, storeURLs):
		return refuse(journal.ErrPeerURLExists)
	}
	return journal.Record{Effect: member}
}

func (d *decider) promote(id raftimpl.NodeID, caughtUp bool) journal.Record {
	member, found := d.state.Member(id)
	switch {
	case !found:
		return refuse(journal.ErrMemberNotFound)
	case !member.Learner && member.Stage == multiregion.Joining:
		// A caller whose time ran out while the regions followed may wait again.
		return journal.Record{}
	case !member.Learner:
		return refuse(journal.ErrNotLearner)
	case !caughtUp || member.Stage != multiregion.Settled:
		return refuse(journal.ErrLearnerNotReady)
	}
	member.Learner, member.Stage = false, multiregion.Joining
	return journal.Record{Effect: member}
}

// hasCaughtUp is etcd's rule of nine tenths of the log. A dead learner may meet
// that in a long log, and its vote would then be missed.
func (s *sequencer) hasCaughtUp(learner raftimpl.NodeID) bool {
	match := s.Journal.Group().Match(raftimpl.ReplicaID{Node: learner})
	return s.Env.Host.Alive(learner) && !s.Env.Host.Space(learner).IsShort() && 10*match >= 9*s.Journal.View().Applied.Index
}

// Members implements multiregion.Journal.
func (s *sequencer) Members() (all []multiregion.Member) {
	for _, m := range s.Journal.View().Members {
		all = append(all, multiregion.Member{Address: m.Address(), Learner: m.Learner, Stage: m.Stage})
	}
	return all
}

// Joined implements multiregion.Journal.
func (s *sequencer) Joined(m multiregion.Member) { s.enqueue(&task{own: joined(m)}) }

func joined(m multiregion.Member) func(*decider) (journal.Record, bool) {
	return func(d *decider) (journal.Record, bool) {
		member, _ := d.state.Member(m.ID)
		unchanged := member.Stage == multiregion.Joining && member.Learner == m.Learner
		member.Stage = multiregion.Settled
		return journal.Record{Effect: member}, unchanged
	}
}

// Drained implements multiregion.Journal. A leader leaves its own removal to its
// successor, so that it costs no election and no request.
func (s *sequencer) Drained(id raftimpl.NodeID) {
	if id == s.Env.Self {
		s.handOver()
		return
	}
	var alive []raftimpl.NodeID
	for _, m := range s.Journal.View().Members {
		if s.Env.Host.Alive(m.ID) {
			alive = append(alive, m.ID)
		}
	}
	s.enqueue(&task{own: func(d *decider) (journal.Record, bool) {
		_, found := d.state.Member(id)
		return journal.Record{Effect: journal.RemoveMember{ID: id}}, found && d.hasQuorumWithout(id, alive)
	}})
}

// hasQuorumWithout counts the members that are leaving too, since they still vote. So the dead among them go first.
func (d *decider) hasQuorumWithout(id raftimpl.NodeID, alive []raftimpl.NodeID) bool {
	lead := 0
	for _, m := range d.state.Members {
		switch {
		case m.ID == id || m.Learner:
		case slices.Contains(alive, m.ID):
			lead++
		default:
			lead--
		}
	}
	return lead > 0
}

func (s *sequencer) handOver() {
	group := s.Journal.Group()
	var heir raftimpl.ReplicaID
	for _, m := range s.Journal.View().Voters() {
		if id := (raftimpl.ReplicaID{Node: m.ID}); s.Env.Host.Alive(m.ID) && group.Match(id) > group.Match(heir) {
			heir = id
		}
	}
	if heir.Node != 0 && !group.Status().Transferring {
		group.TransferLeadership(heir.Node)
	}
}
