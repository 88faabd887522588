package journal

import (
	"cmp"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Member is a member of the cluster. As an Effect it replaces the one with its ID.
type Member struct {
	ID raftimpl.NodeID
	// Name is empty until an added member has first started.
	Name     string
	PeerURLs []string
	// ClientURLs is empty until the member has first started.
	ClientURLs []string
	Learner    bool
	Stage      multiregion.Stage
}

// Address says how the member is reached.
func (e Member) Address() multiregion.Address {
	return multiregion.Address{ID: e.ID, Name: e.Name, PeerURLs: e.PeerURLs}
}

func (e Member) apply(s *State) {
	s.Members = append(s.without(e.ID), e)
	slices.SortFunc(s.Members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
}

func (e Member) encode(w *wire.Writer) {
	w.Byte(effectMember)
	w.Uint(uint64(e.ID))
	w.Text(e.Name)
	w.Texts(e.PeerURLs)
	w.Texts(e.ClientURLs)
	w.Bool(e.Learner)
	w.Byte(byte(e.Stage))
}

func decodeMember(r *wire.Reader) Member {
	m := Member{raftimpl.NodeID(r.Uint()), r.Text(), r.Texts(), r.Texts(), r.Bool(), multiregion.Stage(r.Byte())}
	if m.Stage > multiregion.Leaving {
		r.Fail()
	}
	return m
}

// RemoveMember ends a membership for good.
type RemoveMember struct{ ID raftimpl.NodeID }

func (e RemoveMember) apply(s *State) {
	s.Members, s.Removed = s.without(e.ID), append(slices.Clip(s.Removed), e.ID)
	delete(s.Dedup.sessions, e.ID)
}

func (e RemoveMember) encode(w *wire.Writer) {
	w.Byte(effectRemoveMember)
	w.Uint(uint64(e.ID))
}

func (s *Summary) without(id raftimpl.NodeID) []Member {
	return slices.DeleteFunc(slices.Clone(s.Members), func(m Member) bool { return m.ID == id })
}

// Member returns a member if the cluster has it.
func (s *Summary) Member(id raftimpl.NodeID) (Member, bool) {
	if i := slices.IndexFunc(s.Members, func(m Member) bool { return m.ID == id }); i >= 0 {
		return s.Members[i], true
	}
	return Member{}, false
}

// Voters returns the members that vote and are not on their way out.
func (s *Summary) Voters() []Member {
	return slices.DeleteFunc(slices.Clone(s.Members), func(m Member) bool { return m.Learner || m.Stage == multiregion.Leaving })
}

// SameGroup reports whether two lists of members make the same Raft group.
func SameGroup(a, b []Member) bool {
	return slices.EqualFunc(a, b, func(a, b Member) bool { return a.ID == b.ID && a.Learner == b.Learner })
}

func (s *Summary) membership() (m raftimpl.Membership) {
	for _, member := range s.Members {
		if id := (raftimpl.ReplicaID{Node: member.ID}); member.Learner {
			m.Learners = append(m.Learners, id)
		} else {
			m.Voters = append(m.Voters, id)
		}
	}
	return m
}
