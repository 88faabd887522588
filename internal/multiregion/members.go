package multiregion

import (
	"cmp"
	"slices"
)

// Stage is how far the regions have followed a member. The values are stored.
type Stage byte

// The stages. A member goes from Added through Joining to Settled, and is Joining again after its promotion.
const (
	// Settled has all the replicas that it should have. Founders begin here.
	Settled Stage = iota
	// Added has never started, and gets no replicas.
	Added
	Joining
	// Leaving is to be removed once it holds no replica.
	Leaving
)

// Member is a member of the journal, as the driver sees it.
type Member struct {
	Address
	Learner bool
	Stage   Stage
}

func (s Stage) asStore() storeStage {
	switch s {
	case Added:
		return storeAdded
	case Leaving:
		return storeDraining
	default:
		return storeStarted
	}
}

// followMembers tells the journal of the members that the regions have caught up with.
func (p *planner) followMembers(ledger *Ledger) {
	for _, m := range p.journal.Members() {
		switch {
		case m.Stage == Joining && p.hasJoined(m):
			p.journal.Joined(m)
		case m.Stage == Leaving && p.isDrained(m.ID) && (m.Learner || p.allHaveVoters()):
			p.journal.Drained(m.ID)
		}
	}
	p.removeDrainedStores(ledger)
}

// hasJoined goes by the directory, which shows only what regions have committed.
func (p *planner) hasJoined(m Member) bool {
	wanted := p.placement.Replicas
	return !slices.ContainsFunc(p.regions, func(s standing) bool {
		if m.Learner {
			replica, _ := s.replicaOn(m.ID)
			return wanted == 0 && p.census.report(s.ID, replica) == nil
		}
		return !slices.Contains(s.voters(), m.ID) && (wanted == 0 || len(s.Members.Voters) < wanted)
	})
}

func (p *planner) allHaveVoters() bool {
	nodes := len(p.candidates.voters)
	wanted := min(cmp.Or(p.placement.Replicas, nodes), nodes)
	return !slices.ContainsFunc(p.regions, func(s standing) bool { return len(s.Members.Voters) < wanted })
}
