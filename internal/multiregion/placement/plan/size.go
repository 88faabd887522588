package plan

import (
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
)

// planSplits splits the regions that are over Policy.SplitBytes.
func planSplits(d *draft) {
	for _, s := range d.regions {
		if s.Bytes <= d.Policy.SplitBytes || !d.isFree(s) {
			continue
		}
		// A region that was one huge key is tried again only when its count of keys has changed, or it has grown by a quarter.
		if was, tried := d.plan.Memory.Indivisible[s.ID]; tried && s.Keys == was.Keys && s.Bytes < was.Bytes+was.Bytes/4 {
			continue
		}
		if !d.takeAllowance(Splitting) {
			return
		}
		d.engage(multiregion.Layout{}, s.ID)
		d.add(Split{s})
	}
}

// planMerges merges each region that is under Policy.MergeBytes, the source, into
// the smaller of its neighbours that can take it, the target. The driver's merge
// coordinator (placement/merge.go) carries each Merge out.
func planMerges(d *draft) {
	for i, source := range d.regions {
		// A split that is dated far in the future comes from a wrong clock, and must not hold off merges until then.
		justSplit := d.Wall.Sub(time.UnixMilli(source.SplitAt)).Abs() < d.Policy.MergeDelay
		if source.Bytes >= d.Policy.MergeBytes || justSplit || !d.isFree(source) || !source.Steady {
			continue
		}
		var target *RegionStatus
		for _, j := range []int{i - 1, i + 1} {
			if j >= 0 && j < len(d.regions) && canAbsorb(d, d.regions[j], source) && (target == nil || d.regions[j].Bytes < target.Bytes) {
				target = &d.regions[j]
			}
		}
		if target == nil {
			continue
		}
		// Each node merges its own two replicas, so a source that is on other nodes has to move first.
		var moveTo multiregion.Layout
		if layout := target.Layout(); !source.HasLayout(layout) {
			if !d.takeAllowance(Moving) {
				continue
			}
			moveTo = layout
		}
		if !d.takeAllowance(Merging) {
			return
		}
		// A node of the target may be steady and still take no new replica, as when it is shutting down.
		if !d.Cluster.CanMove(source.Descriptor, moveTo) {
			d.plan.Postponed = true
			continue
		}
		d.engage(moveTo, source.ID, target.ID)
		d.add(Merge{source.Descriptor, target.Descriptor})
	}
}

// canAbsorb reports whether target is ready to take source, and the result would need neither a split nor a repair.
func canAbsorb(d *draft, target, source RegionStatus) bool {
	return d.isFree(target) && target.Steady && target.Adjoins(source.Descriptor) &&
		source.Bytes+target.Bytes <= d.Policy.SplitBytes && target.HasLayout(wantedLayout(d, target.Descriptor))
}
