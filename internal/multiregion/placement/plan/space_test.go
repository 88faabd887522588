package plan

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func TestNeededForQuorum(t *testing.T) {
	three := []nodeIDs{{1, 2, 3}}
	for _, c := range []struct {
		name              string
		groups            []nodeIDs
		down, short, want nodeIDs
	}{
		{"one of three is short", three, nil, nodeIDs{3}, nil},
		{"two of three are short", three, nil, nodeIDs{2, 3}, nodeIDs{2, 3}},
		{"one is short and one is down", three, nodeIDs{1}, nodeIDs{3}, nodeIDs{3}},
		{"the short one is down", three, nodeIDs{3}, nodeIDs{3}, nil},
		{"there is no quorum anyway", three, nodeIDs{1, 2}, nodeIDs{3}, nil},
		{"a single voter", []nodeIDs{{1}}, nil, nodeIDs{1}, nodeIDs{1}},
		{"only some groups need them", []nodeIDs{{1, 2, 3}, {5, 4, 1}, {4, 2}}, nil, nodeIDs{3, 4, 5}, nodeIDs{4, 5}},
	} {
		isAlive := func(id raftimpl.NodeID) bool { return !slices.Contains(c.down, id) }
		lacksRoom := func(id raftimpl.NodeID) bool { return slices.Contains(c.short, id) }
		if got := NeededForQuorum(c.groups, isAlive, lacksRoom); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

func TestVoterSets(t *testing.T) {
	f := newFixture(4, 3)
	f.setMember(4, multiregion.Settled, true)
	f.addStore(ledger.StoreStarted)
	f.addRegion(500, 5, 2, 1)
	f.addLearner(f.addRegion(500, 3, 1, 2), 4)
	f.addRegion(500, 1, 2, 5)
	in := f.input()
	if got := JournalVoters(in.Cluster); !slices.Equal(got, nodeIDs{1, 2, 3}) {
		t.Errorf("the journal's voters are %v", got)
	}
	if got := fmt.Sprint(RegionVoterSets(in.Ledger)); got != "[[1 2 3] [1 2 5]]" {
		t.Errorf("the regions' voters are %s", got)
	}
}

func TestShareOfAShortNode(t *testing.T) {
	for _, c := range []struct {
		name   string
		change func(*fixture)
		want   multiregion.Share
	}{
		{"its regions have leaders", unchanged, multiregion.Share{Known: true, Bytes: 500, Keys: 8}},
		{"one has no leader", func(f *fixture) { f.down(2, 0) }, multiregion.Share{Bytes: 500, Keys: 8}},
		{"the directory is incomplete", (*fixture).hearOfHalfASplit, multiregion.Share{}},
		{"it has room", func(f *fixture) { f.node(3).Space = raftimpl.SpaceAmple }, multiregion.Share{}},
	} {
		f := newFixture(3, 2)
		f.addRegion(200, 1, 3)
		f.addRegion(300, 2, 3)
		f.addRegion(400, 1, 2)
		f.node(3).Space = raftimpl.SpacePaused
		f.report(1, 3).Applied, f.report(1, 3).Bytes = 1, 7
		c.change(f)
		if got := Decide(f.input()).Shares[3]; got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.name, got, c.want)
		}
	}
}
