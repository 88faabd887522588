package plan

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func TestCleanUp(t *testing.T) {
	base := func() *fixture {
		f := newFixture(4, 3)
		f.addRegion(500, 1, 2, 3).Epoch.ConfVer = 3
		return f
	}
	cleanUp := func(in Input) (actions []Action) {
		for _, order := range CleanUp(in.Cluster, in.Ledger) {
			actions = append(actions, order)
		}
		return actions
	}
	// holds has a node report a replica of a region at a version, and at ConfVer 1.
	holds := func(f *fixture, node raftimpl.NodeID, id multiregion.RegionID, serial raftimpl.Serial, version uint64) {
		f.node(node).Reports[id] = &multiregion.Report{ID: id, Serial: serial, Region: regiontest.Region(id, "", "", version)}
	}
	checkActions(t, base, cleanUp, []planCase{
		{"all are up to date", unchanged, ""},
		{"a replica is behind its epoch", func(f *fixture) { holds(f, 3, 1, 1, 5) }, "prove 1 on 3"},
		{"a replica is ahead of the directory", func(f *fixture) { holds(f, 3, 1, 1, 6) }, ""},
		{"a replica waits for its snapshot", func(f *fixture) { f.report(1, 3).Region = nil }, ""},
		{"a replica was removed", func(f *fixture) { holds(f, 4, 1, 1, 5) }, "destroy removed 1 on 4"},
		{"most voters have not heard of the removal", func(f *fixture) {
			holds(f, 2, 1, 1, 5)
			holds(f, 3, 1, 1, 5)
			holds(f, 4, 1, 1, 5)
		}, "prove 1 on 2; prove 1 on 3"},
		{"the directory has not heard that a replica was added", func(f *fixture) { holds(f, 4, 1, 4, 5) }, ""},
		{"the removed replica's node is down", func(f *fixture) {
			holds(f, 4, 1, 1, 5)
			f.down(4, 0)
		}, ""},
		{"merged away, beside its target", func(f *fixture) { holds(f, 3, 9, 1, 4) }, "mark merged 9 on 3"},
		{"merged away, alone on its node", func(f *fixture) {
			holds(f, 4, 9, 1, 4)
			holds(f, 4, 8, 1, 3)
		}, "destroy merged 8 on 4; destroy merged 9 on 4"},
		{"the directory has not heard of a split's child", func(f *fixture) { holds(f, 4, 9, 1, 6) }, ""},
		{"the directory has only the child's sibling", func(f *fixture) { holds(f, 4, 9, 1, 5) }, ""},
		{"an unlisted replica has no state", func(f *fixture) { f.node(4).Reports[9] = &multiregion.Report{ID: 9, Serial: 1} }, ""},
	})
}
