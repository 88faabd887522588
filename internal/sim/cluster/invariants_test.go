package cluster

import (
	"bytes"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// regionHistory is all that any replica has ever been seen to be.
type regionHistory struct {
	states map[regionAt]multiregion.Report
	// newest has each region at the furthest entry that a replica has applied.
	newest []multiregion.Report
	// committed has the fate of each merge that has met one.
	committed map[uint64]bool
}

type regionAt struct {
	id    multiregion.RegionID
	index raftimpl.Index
}

func newRegionHistory() regionHistory {
	return regionHistory{states: map[regionAt]multiregion.Report{}, committed: map[uint64]bool{}}
}

// checkEvent follows each step that changes who owns what, since each of those is traced.
func (w *world) checkEvent(e event) {
	switch e.kind {
	case trace.MergeCommitDecided, trace.ReplicaAbsorbedSource:
		w.noteFate(e.merge, true)
	case trace.MergeAbortDecided, trace.ReplicaRolledBack:
		w.noteFate(e.merge, false)
	}
	if e.node.run != nil && e.region != 0 && e.kind != trace.ReplicaAwaitsSource {
		w.inspect(e.node)
	}
}

func (w *world) noteFate(merge uint64, committed bool) {
	if before, known := w.history.committed[merge]; known && before != committed {
		w.fatalf("merge %d both committed and rolled back", merge)
	}
	w.history.committed[merge] = committed
}

// inspect holds a node's replicas to each other and to the history.
func (w *world) inspect(n *simNode) {
	h := &w.history
	reports := slices.DeleteFunc(n.regions.Replicas.Reports(), func(rp multiregion.Report) bool {
		n.stateless[rp.ID] = rp.Region == nil
		return rp.Region == nil
	})
	for _, rp := range reports {
		if old, seen := h.states[regionAt{rp.ID, rp.Applied}]; seen {
			if n.rot == nil && !sameState(old, rp) {
				w.fatalf("replicas of region %d differ after entry %d: %+v %+v and %+v %+v", rp.ID, rp.Applied, old, old.Region, rp, rp.Region)
			}
			continue
		}
		// A damaged replica cannot measure itself.
		if n.rot == nil {
			h.states[regionAt{rp.ID, rp.Applied}] = rp
		}
		if i := slices.IndexFunc(h.newest, func(old multiregion.Report) bool { return old.ID == rp.ID }); i < 0 {
			h.newest = append(h.newest, rp)
		} else if h.newest[i].Applied < rp.Applied {
			h.newest[i] = rp
		}
	}
	w.checkDisjoint("are both on node "+n.id.String(), reports)
	w.checkDisjoint("both accept writes", slices.DeleteFunc(slices.Clone(h.newest), func(rp multiregion.Report) bool { return rp.Frozen }))
}

func sameState(a, b multiregion.Report) bool {
	return a.Region.Epoch == b.Region.Epoch && a.Region.Span.Equal(b.Region.Span) && slices.Equal(a.Region.Replicas(), b.Region.Replicas()) &&
		a.Bytes == b.Bytes && a.Keys == b.Keys && a.Frozen == b.Frozen
}

func (w *world) checkDisjoint(complaint string, reports []multiregion.Report) {
	slices.SortFunc(reports, func(a, b multiregion.Report) int { return bytes.Compare(a.Region.Span.Start, b.Region.Span.Start) })
	for i := 1; i < len(reports); i++ {
		if a, b := reports[i-1].Region, reports[i].Region; a.Span.Overlaps(b.Span) {
			w.fatalf("%s and %s overlap, and %s", describeRegion(a), describeRegion(b), complaint)
		}
	}
}
