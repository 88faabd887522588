package placement

import (
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// spaceMonitor decides what the cluster does about nodes that are short of space.
// If the journal or a region has no quorum without some of them, it raises NOSPACE
// for those, and clears it once that is over. While NOSPACE is raised the cluster
// cannot grow, so no node pauses. Otherwise every short node may.
type spaceMonitor struct {
	config  *Config
	log     LedgerLog
	alarms  SpaceAlarms
	poller  *poller
	started time.Time

	// voterSets caches plan.RegionVoterSets for the directory as it was at
	// directoryChanges, so that a review need not look at every region. It is nil at first.
	voterSets        [][]raftimpl.NodeID
	directoryChanges uint64
}

func (m *spaceMonitor) review() {
	heartbeats, nodes := m.config.Heartbeats, m.poller.cluster.Nodes()
	// neededShort are the nodes to raise the alarm for. neededLacking also has those
	// whose space is only on its way back, which raises no alarm and clears none.
	var neededShort, neededLacking []raftimpl.NodeID
	if slices.ContainsFunc(nodes, func(n *plan.Node) bool { return n.Space != raftimpl.SpaceAmple }) {
		groups := m.groups()
		neededShort = plan.NeededForQuorum(groups, heartbeats.Alive, func(id raftimpl.NodeID) bool { return heartbeats.Space(id).IsShort() })
		neededLacking = plan.NeededForQuorum(groups, heartbeats.Alive, func(id raftimpl.NodeID) bool { return heartbeats.Space(id) != raftimpl.SpaceAmple })
	}
	m.alarms.RaiseShortage(neededShort)
	// A leader that has only just started may not have heard from the short nodes yet.
	if m.config.Loop.Now().Sub(m.started) >= m.config.ElectionTimeout {
		m.alarms.ClearShortage(neededLacking)
	}
	pausesAllowed := len(neededShort) == 0 && !m.alarms.OutOfSpace()
	for _, n := range nodes {
		dispensable := n.Space != raftimpl.SpaceAmple && !slices.Contains(neededLacking, n.ID)
		m.poller.setSpaceVerdict(n.ID, pausesAllowed && n.Space.IsShort(), dispensable)
	}
}

// groups returns the voters of the journal, and each different set of voters among the regions.
func (m *spaceMonitor) groups() [][]raftimpl.NodeID {
	if l := currentLedger(m.log); m.voterSets == nil || m.directoryChanges != l.DirectoryChanges() {
		m.voterSets = plan.RegionVoterSets(l)
		m.directoryChanges = l.DirectoryChanges()
	}
	return append([][]raftimpl.NodeID{plan.JournalVoters(&m.poller.cluster)}, m.voterSets...)
}
