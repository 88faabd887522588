package plan

import (
	"cmp"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// draft is a plan in the making. It keeps account of the operations that are
// running or planned, so that each decision sees the effect of the earlier ones.
type draft struct {
	Input
	plan Plan

	// regions are in key order. tiled says that they cover all keys.
	regions []RegionStatus
	tiled   bool
	// candidates are the nodes that regions may be on, live or not.
	candidates multiregion.Layout

	// engaged has the regions that are in an operation, each with the layout that
	// the operation wants. That is empty if the operation moves nothing.
	engaged map[multiregion.RegionID]multiregion.Layout
	// destinations has the nodes that some operation wants a replica on.
	destinations map[raftimpl.NodeID]bool
	// allowance is how many more operations of each kind may start. It may be negative.
	allowance map[OperationKind]int
	// loads has an entry for each node of the cluster.
	loads map[raftimpl.NodeID]*load
}

// load is a node's share of the work. Its bytes and replicas count voters only,
// and count moves as done, so that a move is not planned twice.
type load struct {
	bytes             int64
	replicas, leaders int
}

func newDraft(in Input) *draft {
	d := &draft{
		Input:        in,
		plan:         Plan{Memory: in.Memory.withoutExpired(in.Now, in.Ledger)},
		candidates:   findCandidates(in.Cluster, in.Policy),
		engaged:      map[multiregion.RegionID]multiregion.Layout{},
		destinations: map[raftimpl.NodeID]bool{},
		allowance:    map[OperationKind]int{Splitting: maxSplits, Merging: maxMerges, Moving: maxMoves, Reconfiguring: maxReconfigurations},
		loads:        map[raftimpl.NodeID]*load{},
	}
	d.regions, d.tiled = in.Cluster.Regions(in.Ledger)
	for _, op := range in.Running {
		d.engage(op.Wanted, op.Regions...)
		d.allowance[op.Kind]--
		// A merge that has to move its source counts as a move too.
		if op.Kind == Merging && op.Wanted.Voters != nil {
			d.allowance[Moving]--
		}
	}
	for _, n := range in.Cluster.Nodes() {
		d.loads[n.ID] = &load{}
	}
	for _, s := range d.regions {
		voters := d.engaged[s.ID].Voters
		if voters == nil {
			voters = s.Voters()
		}
		d.addLoad(voters, s, 1)
		if s.Leader != 0 {
			d.loads[s.Leader].leaders++
		}
	}
	return d
}

func (d *draft) add(a Action) { d.plan.Actions = append(d.plan.Actions, a) }

// engage puts regions into an operation that wants a layout, which may be empty.
func (d *draft) engage(wanted multiregion.Layout, regions ...multiregion.RegionID) {
	for _, id := range regions {
		d.engaged[id] = wanted
	}
	for _, node := range wanted.All() {
		d.destinations[node] = true
	}
}

// isFree reports whether an operation on the region could start and get somewhere.
func (d *draft) isFree(s RegionStatus) bool {
	_, engaged := d.engaged[s.ID]
	return s.Leader != 0 && !engaged
}

// takeAllowance reports whether one more operation of a kind may start, and counts it.
func (d *draft) takeAllowance(kind OperationKind) bool {
	d.allowance[kind]--
	return d.allowance[kind] >= 0
}

func (d *draft) addMove(s RegionStatus, wanted multiregion.Layout) {
	d.addLoad(s.Voters(), s, -1)
	d.addLoad(wanted.Voters, s, 1)
	d.engage(wanted, s.ID)
	d.add(Move{s.Descriptor, wanted})
}

// addLoad adds a replica of a region to the load of each node or, if sign is -1, takes one away.
func (d *draft) addLoad(nodes []raftimpl.NodeID, s RegionStatus, sign int) {
	for _, id := range nodes {
		if l := d.loads[id]; l != nil {
			l.bytes += int64(sign) * s.Bytes
			l.replicas += sign
		}
	}
}

// compareLoads sorts the less loaded node first.
func (d *draft) compareLoads(a, b *Node) int {
	x, y := d.loads[a.ID], d.loads[b.ID]
	return cmp.Or(cmp.Compare(x.bytes, y.bytes), cmp.Compare(x.replicas, y.replicas))
}

// transferLeader is the action that has a region's leader hand over to another node.
func transferLeader(s RegionStatus, to raftimpl.NodeID) SendOrder {
	leader, _ := s.ReplicaOn(s.Leader)
	return SendOrder{s.Leader, multiregion.Order{Kind: multiregion.OrderTransferLeader, Region: s.ID, Serial: leader.Serial, To: to}}
}
