package journal

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Summary is the small part of a State. A plain copy of it is independent, because its
// slices and its Auth are replaced and never changed in place.
type Summary struct {
	// Format is the latest format that every node is known to read. Records and messages may
	// use no later one.
	Format wire.Format

	// Revision is the cluster's revision, and Compacted is the revision of the last
	// compaction.
	Revision  mvcc.Revision
	Compacted mvcc.Revision
	// SafePoint is the GC safe point: the lowest revision that the regions keep readable. It
	// trails Compacted.
	SafePoint mvcc.Revision
	Alarms    []Alarm
	// Shortages are the nodes whose NOSPACE alarm was raised because they are short of room.
	// The leader clears those alarms by itself.
	Shortages []raftimpl.NodeID
	Members   []Member // sorted by ID
	// Removed are the former members, whose IDs are never used again.
	Removed []raftimpl.NodeID
	Auth    *auth.Store

	// These count logical bytes since the first revision. written is the size of all
	// versions, garbage is what a compaction at Revision would have freed in all, and freed
	// is what the compactions so far have freed.
	written, garbage, freed int64
	// dropPrevKV is the DropPrevKV of the last Compact. Discardable depends on it.
	dropPrevKV bool
}

// Discardable returns the highest safe point that the last compaction permits. As a rule
// that is one below the compaction point, so that a watch event at that point still
// finds its prev_kv.
func (s *Summary) Discardable() mvcc.Revision {
	if s.dropPrevKV {
		return s.Compacted
	}
	return s.Compacted - 1
}

// Size returns the logical bytes of the versions that no compaction has freed, whether
// in the tail or in regions. The quota limits this.
func (s *Summary) Size() int64 { return s.written - s.freed }

// Alarmed reports whether any member has an alarm of this type.
func (s *Summary) Alarmed(t pb.AlarmType) bool {
	return slices.ContainsFunc(s.Alarms, func(a Alarm) bool { return a.Type == t })
}

// IsShortage reports whether an alarm was raised because its node is short of room, and
// so will clear by itself.
func (s *Summary) IsShortage(a Alarm) bool {
	return a.Type == pb.AlarmType_NOSPACE && slices.Contains(s.Shortages, a.Member)
}

func (s *Summary) membersWithout(id raftimpl.NodeID) []Member {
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

// membership returns the voters and learners of the journal's Raft group.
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
