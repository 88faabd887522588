package plan

import (
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Node is what the driver knows of a member or a store.
type Node struct {
	multiregion.Address
	IsStore bool
	// Learner says that the node is a learner of the journal. It gets no votes in regions either.
	Learner bool
	// Stage is a store's stage, or the one that matches a member's.
	Stage ledger.StoreStage
	Space raftimpl.Space

	// Reports has the latest report of each replica. It is nil until the node has answered this driver.
	Reports map[multiregion.RegionID]*multiregion.Report
	// Condition and ShuttingDown are from the node's last reply.
	multiregion.Condition
	ShuttingDown bool
	// AwaitingReply says that the last poll has not been answered, so the reports may not show its orders yet.
	AwaitingReply bool

	// Responsive says that the node is alive and has reported. Live says that it has not paused either.
	Responsive, Live bool
	// LastLive is when the node was last live or, if it never was, when the driver first knew of it.
	LastLive time.Time
}

// TakesReplicas reports whether a new replica may go to the node.
func (n *Node) TakesReplicas() bool {
	return n.Live && n.Stage == ledger.StoreStarted && !n.ShuttingDown && !n.hasDamage() && n.Space == raftimpl.SpaceAmple
}

// takesVoters reports whether a new voter, or a region's leadership, may go to the node.
func (n *Node) takesVoters() bool { return n.TakesReplicas() && !n.Learner }

func (n *Node) votesInJournal() bool { return !n.IsStore && !n.Learner }

func (n *Node) hasDamage() bool { return n.Repair != multiregion.RepairNotNeeded }

// knowsItsDamage reports whether the node is live, and can be believed when it says that a replica is intact.
func (n *Node) knowsItsDamage() bool {
	return n.Live && (!n.hasDamage() || n.Repair == multiregion.RepairAssessed)
}

func (n *Node) hasIntactJournal() bool {
	return n.knowsItsDamage() && n.HasJournal && !n.JournalIndexDamaged
}

// Cluster is what the driver has heard from the nodes in its term. The zero value has no nodes.
type Cluster struct {
	nodes []*Node
	byID  map[raftimpl.NodeID]*Node
}

// NewCluster takes the members and then the stores. Their order breaks ties in decisions.
func NewCluster(nodes []*Node) Cluster {
	c := Cluster{nodes: nodes, byID: make(map[raftimpl.NodeID]*Node, len(nodes))}
	for _, n := range nodes {
		c.byID[n.ID] = n
	}
	return c
}

// Nodes returns the members and then the stores. The caller must not change the slice.
func (c *Cluster) Nodes() []*Node { return c.nodes }

// Node returns a node, or nil if the cluster has no such node.
func (c *Cluster) Node(id raftimpl.NodeID) *Node { return c.byID[id] }

// IsLive reports whether a node is in the cluster and live.
func (c *Cluster) IsLive(id raftimpl.NodeID) bool {
	n := c.byID[id]
	return n != nil && n.Live
}

// CanMove reports whether each node that has yet to get its place in a region's wanted layout takes replicas.
func (c *Cluster) CanMove(region *multiregion.Descriptor, wanted multiregion.Layout) bool {
	return !slices.ContainsFunc(wanted.All(), func(id raftimpl.NodeID) bool {
		inPlace := slices.Contains(region.Voters(), id) || (slices.Contains(wanted.Learners, id) && region.IsOn(id))
		n := c.byID[id]
		return !inPlace && (n == nil || !n.TakesReplicas())
	})
}

// report returns what a replica last said, or nil if it has said nothing or has no state.
func (c *Cluster) report(region multiregion.RegionID, replica raftimpl.ReplicaID) *multiregion.Report {
	if n := c.byID[replica.Node]; n != nil {
		if rp := n.Reports[region]; rp != nil && rp.Serial == replica.Serial && rp.Region != nil {
			return rp
		}
	}
	return nil
}

// RegionStatus is a region of the directory, with what its replicas say of it.
type RegionStatus struct {
	*multiregion.Descriptor
	// Applied, Bytes and Keys are those of the replica that has come furthest.
	Applied     raftimpl.Index
	Bytes, Keys int64
	// Leader is zero unless a live node leads the region at this epoch.
	Leader raftimpl.NodeID
	// Steady says that every replica is live, durable and at this epoch, and that none is damaged or short of space.
	Steady bool
}

// Status gathers the reports of a region's replicas.
func (c *Cluster) Status(region *multiregion.Descriptor) RegionStatus {
	s := RegionStatus{Descriptor: region, Steady: true}
	for _, replica := range region.Replicas() {
		rp := c.report(region.ID, replica)
		current := rp != nil && rp.Region.Epoch == region.Epoch && c.IsLive(replica.Node)
		s.Steady = s.Steady && current && rp.Durable && !rp.Damaged && !c.byID[replica.Node].Space.IsShort()
		if current && rp.Leads {
			s.Leader = replica.Node
		}
		if rp != nil && rp.Region.Span.Equal(region.Span) && rp.Applied > s.Applied {
			s.Applied, s.Bytes, s.Keys = rp.Applied, rp.Bytes, rp.Keys
		}
	}
	return s
}

// Regions returns the directory's regions in key order, and whether they tile the
// key space. They do not while the directory has heard of only one half of a
// split, because the outdated descriptor for the other half is left out.
func (c *Cluster) Regions(l *ledger.Ledger) (regions []RegionStatus, tiled bool) {
	regions = make([]RegionStatus, 0, l.DirectoryLen())
	tiled = true
	for span, region := range l.Directory(mvcc.Span{}) {
		if span.Equal(region.Span) {
			regions = append(regions, c.Status(region))
		} else {
			tiled = false
		}
	}
	return regions, tiled
}
