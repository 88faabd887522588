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

// count counts the voters among members but one, and how many of them have ever started and are connected.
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

// mayAdd lets a cluster of one grow, though it then has no quorum until the second member starts.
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

func (q quorum) mayPromote(id raftimpl.NodeID) error {
	if m, _ := q.cluster.Member(id); !m.Learner || m.Stage != multiregion.Settled {
		return nil // The leader says what is wrong with the request.
	}
	if voters, started, _ := q.count(q.cluster.Members, 0); started+1 < majority(voters+1) {
		return journal.ErrNotEnoughStarted
	}
	return nil
}
