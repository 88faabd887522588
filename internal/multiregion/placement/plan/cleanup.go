package plan

import (
	"cmp"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// CleanUp compares every reported replica with the directory. One that is behind
// its region's epoch gets the proof that it lacks, and one that is obsolete is told so.
func CleanUp(c *Cluster, l *ledger.Ledger) (orders []SendOrder) {
	directory := make(map[multiregion.RegionID]*multiregion.Descriptor, l.DirectoryLen())
	for _, region := range l.Directory(mvcc.Span{}) {
		if old := directory[region.ID]; old == nil || old.Epoch.Before(region.Epoch) {
			directory[region.ID] = region
		}
	}
	for _, n := range c.Nodes() {
		if !n.Responsive {
			continue
		}
		first := len(orders)
		for _, rp := range n.Reports {
			if order, needed := cleanUpReplica(c, l, n.ID, rp, directory[rp.ID]); needed {
				orders = append(orders, SendOrder{n.ID, order})
			}
		}
		// The result must not depend on the order of a map.
		slices.SortFunc(orders[first:], func(a, b SendOrder) int { return cmp.Compare(a.Order.Region, b.Order.Region) })
	}
	return orders
}

// cleanUpReplica judges one replica. region is the directory's descriptor of its region, or nil.
func cleanUpReplica(c *Cluster, l *ledger.Ledger, node raftimpl.NodeID, rp *multiregion.Report, region *multiregion.Descriptor) (multiregion.Order, bool) {
	order := multiregion.Order{Region: rp.ID, Serial: rp.Serial}
	if region == nil {
		var merged bool
		order.Kind, merged = judgeUnlisted(l, node, rp)
		return order, merged
	}
	if replica, _ := region.ReplicaOn(node); replica.Serial == rp.Serial {
		order.Kind, order.Proof = multiregion.OrderProveCommit, region.Since
		return order, rp.Region != nil && rp.Region.Epoch.Before(region.Epoch)
	}
	// A serial is the ConfVer that added the replica, so a higher one is newer than the directory and not removed.
	removed := uint64(rp.Serial) <= region.Epoch.ConfVer
	// Until most voters know of the removal, they may need this replica to elect a leader.
	informed := 0
	for _, voter := range region.Members.Voters {
		if other := c.report(region.ID, voter); other != nil && other.Region.Epoch.ConfVer >= region.Epoch.ConfVer {
			informed++
		}
	}
	order.Kind = multiregion.OrderDestroyRemoved
	return order, removed && 2*informed > len(region.Members.Voters)
}

// judgeUnlisted judges a replica whose region is not in the directory. The region
// has been merged away if all its keys have a newer owner. If it were the child of
// a recent split instead, the directory would still have something older for them.
func judgeUnlisted(l *ledger.Ledger, node raftimpl.NodeID, rp *multiregion.Report) (kind multiregion.OrderKind, merged bool) {
	if rp.Region == nil {
		return 0, false
	}
	kind = multiregion.OrderDestroyMerged
	for _, owner := range l.Directory(rp.Region.Span) {
		if owner.Epoch.Version <= rp.Region.Epoch.Version {
			return 0, false
		}
		if owner.IsOn(node) {
			kind = multiregion.OrderMarkMerged
		}
	}
	return kind, true
}
