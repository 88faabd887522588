package multiregion

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// reviewSpace raises NOSPACE for the short nodes that the journal or a region
// has no quorum without, and clears it once that is over. While it is raised the
// cluster cannot grow, so no node pauses. Otherwise every short node does.
func (d *Driver) reviewSpace() {
	var causes, unresolved []raftimpl.NodeID
	if slices.ContainsFunc(d.census.nodes, func(n *nodeRecord) bool { return n.space != raftimpl.SpaceAmple }) {
		groups := d.voterLists()
		causes = d.neededAmong(groups, raftimpl.Space.IsShort)
		// Space that is only on its way back raises no alarm, and clears none.
		unresolved = d.neededAmong(groups, func(s raftimpl.Space) bool { return s != raftimpl.SpaceAmple })
	}
	d.journal.RaiseShortage(causes)
	// A leader that has only just started may not have heard from the short nodes yet.
	if d.env.Loop.Now().Sub(d.started) >= d.env.ElectionTimeout {
		d.journal.ClearShortage(unresolved)
	}
	canSpare := len(causes) == 0 && !d.journal.OutOfSpace()
	for _, n := range d.census.nodes {
		spare, dispensable := canSpare && n.space.IsShort(), n.space != raftimpl.SpaceAmple && !slices.Contains(unresolved, n.ID)
		if spare != n.spare || dispensable != n.dispensable {
			n.spare, n.dispensable = spare, dispensable
			d.notify(n)
		}
	}
}

// spaceChanged does not wait for the next tick, since writes go on until the driver acts.
func (d *Driver) spaceChanged() {
	d.refresh()
	d.reviewSpace()
}

// voterLists returns the voters of the journal and of each region.
func (d *Driver) voterLists() [][]raftimpl.NodeID {
	groups := make([][]raftimpl.NodeID, 1)
	for _, n := range d.census.nodes {
		if !n.isStore && !n.learner {
			groups[0] = append(groups[0], n.ID)
		}
	}
	for _, region := range d.ledger().directory.Within(mvcc.Span{}) {
		groups = append(groups, region.voters())
	}
	return groups
}

// neededAmong returns the nodes that lack room, and without which some group has
// no quorum. A group that has too few live voters anyway needs none.
func (d *Driver) neededAmong(groups [][]raftimpl.NodeID, lacksRoom func(raftimpl.Space) bool) (needed []raftimpl.NodeID) {
	var lacking []raftimpl.NodeID
	for _, voters := range groups {
		alive := 0
		lacking = lacking[:0]
		for _, id := range voters {
			if !d.env.Host.Alive(id) {
				continue
			}
			if alive++; lacksRoom(d.env.Host.Space(id)) {
				lacking = append(lacking, id)
			}
		}
		if quorum := len(voters)/2 + 1; alive >= quorum && alive-len(lacking) < quorum {
			needed = append(needed, lacking...)
		}
	}
	slices.Sort(needed)
	return slices.Compact(needed)
}
