package journal

import (
	"cmp"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Member is a member of the cluster. As an Effect it adds the member, or replaces the
// one with the same ID.
type Member struct {
	ID raftimpl.NodeID
	// Name is empty until an added member has first started.
	Name     string
	PeerURLs []string
	// ClientURLs is empty until the member has first started.
	ClientURLs []string
	Learner    bool
	// Stage says how far the regions have followed the addition, promotion or removal of the
	// member.
	Stage multiregion.Stage
}

// Address returns what other nodes need in order to reach the member.
func (e Member) Address() multiregion.Address {
	return multiregion.Address{ID: e.ID, Name: e.Name, PeerURLs: e.PeerURLs}
}

func (e Member) apply(s *State) {
	s.Members = append(s.membersWithout(e.ID), e)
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

// RemoveMember removes a member for good. Its ID is never used again.
type RemoveMember struct{ ID raftimpl.NodeID }

func (e RemoveMember) apply(s *State) {
	s.Members = s.membersWithout(e.ID)
	s.Removed = append(slices.Clip(s.Removed), e.ID)
	delete(s.Dedup.sessions, e.ID)
}

func (e RemoveMember) encode(w *wire.Writer) {
	w.Byte(effectRemoveMember)
	w.Uint(uint64(e.ID))
}

// SameGroup reports whether two sorted lists of members have the same voters and
// learners.
func SameGroup(a, b []Member) bool {
	return slices.EqualFunc(a, b, func(a, b Member) bool { return a.ID == b.ID && a.Learner == b.Learner })
}
