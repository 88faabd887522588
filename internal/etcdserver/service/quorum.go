package service

import (
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// quorum has the rules of --strict-reconfig-check.
type quorum struct {
	cluster *journal.Summary
	// A connected member has been alive for healthyFor.
	alive, connected func(raftimpl.NodeID) bool
}

// count counts the voters among members, leaving out except. It also counts those of
// them that have ever started, and those that are connected.
func (q quorum) count(members []journal.Member, except raftimpl.NodeID) (voters, started, connected int) {
	for _, m := range members {
		if m.ID == except || m.Learner {
			continue
		}
		voters++
		if m.Stage != multiregion.Added {
			started++
		}
		if q.connected(m.ID) {
			connected++
		}
	}
	return voters, started, connected
}

func majority(voters int) int { return voters/2 + 1 }

// mayAdd requires that the present voters would be a quorum with one voter more. A cluster
// of one may always grow, though it then has no quorum until the second member starts.
func (q quorum) mayAdd(learner bool) error {
	switch voters, started, connected := q.count(q.cluster.Members, 0); {
	case voters == 1:
		return nil
	case !learner && started < majority(voters+1):
		return journal.ErrNotEnoughStarted
	case connected < majority(voters+1):
		return ErrUnhealthy
	}
	return nil
}

// mayRemove requires that the other voters have a quorum among themselves. Removing
// a member that is down cannot cost a quorum, so the others need not be connected then.
func (q quorum) mayRemove(id raftimpl.NodeID) error {
	if m, found := q.cluster.Member(id); !found || m.Learner || m.Stage == multiregion.Leaving {
		return nil
	}
	// Members that are leaving count as gone, since the leader orders the removals so that a quorum remains.
	switch voters, started, connected := q.count(q.cluster.Voters(), id); {
	case started < majority(voters):
		return journal.ErrNotEnoughStarted
	case q.alive(id) && connected < majority(voters):
		return ErrUnhealthy
	}
	return nil
}

// mayPromote requires that the started voters and the learner would be a quorum after the promotion.
func (q quorum) mayPromote(id raftimpl.NodeID) error {
	if m, _ := q.cluster.Member(id); !m.Learner || m.Stage != multiregion.Settled {
		return nil // The leader says what is wrong with the request.
	}
	if voters, started, _ := q.count(q.cluster.Members, 0); started+1 < majority(voters+1) {
		return journal.ErrNotEnoughStarted
	}
	return nil
}
