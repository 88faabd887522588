package sequencer

import (
	"math/rand/v2"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// maxMembers bounds the cluster, because every node hears of every other one and pings it.
const maxMembers = 256

// publishMember records the name and the client URLs that a member announces at
// each start. After its first start, the regions may begin to place replicas on it.
func publishMember(s *journal.State, id raftimpl.NodeID, req *pb.Member) journal.Record {
	member, found := s.Member(id)
	if !found {
		return journal.Record{}
	}
	member.Name = req.Name
	member.ClientURLs = req.ClientURLs
	if member.Stage == multiregion.Added {
		member.Stage = multiregion.Joining
	}
	return journal.Record{Effect: member}
}

// peerURLIsTaken reports whether a store, or a member other than m, has one of m's peer URLs.
func peerURLIsTaken(s *journal.State, m journal.Member, storeURLs []string) bool {
	taken := slices.Clone(storeURLs)
	for _, other := range s.Members {
		if other.ID != m.ID {
			taken = append(taken, other.PeerURLs...)
		}
	}
	return slices.ContainsFunc(m.PeerURLs, func(url string) bool { return slices.Contains(taken, url) })
}

// addMember draws from ids an ID that no member has, or ever had.
func addMember(s *journal.State, req *pb.MemberAddRequest, storeURLs []string, maxLearners int, ids *rand.Rand) journal.Record {
	added := journal.Member{PeerURLs: req.PeerURLs, Learner: req.IsLearner, Stage: multiregion.Added}
	learners := slices.DeleteFunc(slices.Clone(s.Members), func(m journal.Member) bool { return !m.Learner })
	switch {
	case peerURLIsTaken(s, added, storeURLs):
		return refuse(journal.ErrPeerURLExists)
	case added.Learner && len(learners) >= maxLearners:
		return refuse(journal.ErrTooManyLearners)
	case len(s.Members) >= maxMembers:
		return refuse(journal.ErrTooManyRequests)
	}
	for {
		added.ID = raftimpl.NodeID(ids.Uint64())
		if _, exists := s.Member(added.ID); !exists && added.ID != 0 && !slices.Contains(s.Removed, added.ID) {
			return journal.Record{Outcome: journal.Outcome{Member: added.ID}, Effect: added}
		}
	}
}

// removeMember only marks a member as leaving. Package leader removes it once the
// regions have left it, so there must be another started voter for them to go to.
func removeMember(s *journal.State, id raftimpl.NodeID) journal.Record {
	member, found := s.Member(id)
	canTakeRegions := func(m journal.Member) bool { return m.ID != id && m.Stage != multiregion.Added }
	switch {
	case !found:
		return refuse(journal.ErrMemberNotFound)
	case !slices.ContainsFunc(s.Voters(), canTakeRegions):
		return refuse(journal.ErrNotEnoughStarted)
	}
	member.Stage = multiregion.Leaving
	return journal.Record{Effect: member}
}

func updateMember(s *journal.State, req *pb.MemberUpdateRequest, storeURLs []string) journal.Record {
	member, found := s.Member(raftimpl.NodeID(req.ID))
	if !found {
		return refuse(journal.ErrMemberNotFound)
	}
	member.PeerURLs = req.PeerURLs
	if peerURLIsTaken(s, member, storeURLs) {
		return refuse(journal.ErrPeerURLExists)
	}
	return journal.Record{Effect: member}
}

// promoteMember makes a learner a voter of the journal, if it has caught up with the
// log and has its replicas. The member is then joining again, until the regions have followed.
func promoteMember(s *journal.State, id raftimpl.NodeID, caughtUp bool) journal.Record {
	member, found := s.Member(id)
	switch {
	case !found:
		return refuse(journal.ErrMemberNotFound)
	case !member.Learner && member.Stage == multiregion.Joining:
		// The caller may have timed out while it waited for the regions to follow an
		// earlier promotion. Succeeding without a change lets it wait again.
		return journal.Record{}
	case !member.Learner:
		return refuse(journal.ErrNotLearner)
	case !caughtUp || member.Stage != multiregion.Settled:
		return refuse(journal.ErrLearnerNotReady)
	}
	member.Learner = false
	member.Stage = multiregion.Joining
	return journal.Record{Effect: member}
}
