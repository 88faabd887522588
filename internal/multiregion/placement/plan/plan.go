// Package plan decides what the placement driver should do. Decide is a pure
// function from the nodes' reports, the ledger and the policy to a list of actions.
// Nothing here reads a clock, sends a message or changes its input: package
// placement gathers the input and carries the actions out.
package plan

import (
	"maps"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Policy is what the operator wants of the regions.
type Policy struct {
	// A region splits above SplitBytes. It merges below MergeBytes, once MergeDelay has passed since its last split.
	SplitBytes, MergeBytes int64
	MergeDelay             time.Duration
	// MergeTimeout is how long a merge may go without a verdict.
	MergeTimeout time.Duration
	// Replicas is how many replicas each region has. Zero puts one on every member.
	Replicas int
	// RebuildDelay is how long a node stays dead before its replicas are rebuilt elsewhere.
	RebuildDelay time.Duration
}

// Input is all that a plan depends on.
type Input struct {
	// Now is on the monotonic clock, and Wall is the date.
	Now, Wall time.Time
	// Self is the journal's leader, on which the driver runs.
	Self            raftimpl.NodeID
	ElectionTimeout time.Duration
	Policy          Policy
	Cluster         *Cluster
	Ledger          *ledger.Ledger
	// Members are the journal's. Each is among the nodes of Cluster too.
	Members []multiregion.Member
	Running []Operation
	// Memory is that of the previous plan, with what the driver has added since.
	Memory Memory
}

// Operation is work that the driver has under way.
type Operation struct {
	Kind OperationKind
	// Regions are those that it has to itself. A region is in one operation at a time.
	Regions []multiregion.RegionID
	// Wanted is the layout that it is moving a region to, if it moves one.
	Wanted multiregion.Layout
}

// OperationKind says what an operation does.
type OperationKind byte

// The kinds of operation.
const (
	Splitting OperationKind = iota
	Merging
	// Moving changes a region's replicas, and sends a snapshot to at least one node.
	Moving
	// Reconfiguring only promotes or removes replicas. That is cheap, so many may run at once.
	Reconfiguring
	AddingStore
	RemovingStore
)

// A plan starts an operation only while fewer than these of its kind are under way.
const (
	maxSplits           = 32
	maxMerges           = 64
	maxMoves            = 8
	maxReconfigurations = 256
)

// KindOfMove returns Moving if bringing a region to a layout copies its data, and otherwise Reconfiguring.
func KindOfMove(region *multiregion.Descriptor, wanted multiregion.Layout) OperationKind {
	if slices.ContainsFunc(wanted.All(), func(node raftimpl.NodeID) bool { return !region.IsOn(node) }) {
		return Moving
	}
	return Reconfiguring
}

// Memory is what one plan leaves for the next. Losing it, as a new leader does, only costs some needless work.
type Memory struct {
	// Indivisible has the regions that held a single key when a split was last tried, as they were then.
	Indivisible map[multiregion.RegionID]RegionStatus
	// Pinned has the regions that an operator has moved, and until when balancing leaves them alone.
	Pinned map[multiregion.RegionID]time.Time
	// LeadersBalanced is when leaders were last balanced.
	LeadersBalanced time.Time
	// ReseedAfter is the time before which no further step toward a reseed is taken.
	ReseedAfter time.Time
}

// withoutExpired returns a copy without the pins that have run out, and the indivisible regions whose version has changed.
func (m Memory) withoutExpired(now time.Time, l *ledger.Ledger) Memory {
	m.Pinned = maps.Clone(m.Pinned)
	maps.DeleteFunc(m.Pinned, func(_ multiregion.RegionID, until time.Time) bool { return now.After(until) })
	m.Indivisible = maps.Clone(m.Indivisible)
	maps.DeleteFunc(m.Indivisible, func(_ multiregion.RegionID, was RegionStatus) bool {
		_, region := l.RegionAt(was.Span.Start)
		return region.Epoch.Version != was.Epoch.Version
	})
	return m
}

// Plan is what Decide has decided.
type Plan struct {
	// Actions are to be carried out in order.
	Actions []Action
	Memory  Memory
	// Shares says what each node that lacks room would hold once it had caught up.
	Shares map[raftimpl.NodeID]multiregion.Share
	// Postponed says that something was due and could not start, so the next plan should come soon.
	Postponed bool
}

// Decide compares the regions with the policy, and returns what to do next.
// Earlier concerns get the first pick of the regions and of the limits on operations.
func Decide(in Input) Plan {
	d := newDraft(in)
	d.plan.Shares = shares(in.Cluster, d.regions, d.tiled)
	planDamage(d)
	planRepairs(d)
	planSplits(d)
	planMerges(d)
	planByteBalance(d)
	planLeaderBalance(d)
	planMembership(d)
	return d.plan
}

// Action is one thing for the driver to do. It is one of the types below.
type Action interface{ isAction() }

type (
	// Split divides a region in the middle.
	Split struct{ Region RegionStatus }
	// Merge merges Source into Target. If they are on different nodes, Source is moved first.
	Merge struct{ Source, Target *multiregion.Descriptor }
	// Move changes a region's replicas until it has a layout.
	Move struct {
		Region *multiregion.Descriptor
		To     multiregion.Layout
	}
	// SendOrder sends a node an order with its next poll.
	SendOrder struct {
		Node  raftimpl.NodeID
		Order multiregion.Order
	}
	// Reseed has a damaged node give up its store, and take everything from the others again.
	Reseed struct{ Node raftimpl.NodeID }
	// RaiseCorrupt raises the CORRUPT alarm for a node.
	RaiseCorrupt struct{ Node raftimpl.NodeID }
	// HandOverJournal gives the journal's leadership to another member.
	HandOverJournal struct{ To raftimpl.NodeID }
	// MemberJoined tells the journal that a joining member has its replicas.
	MemberJoined struct{ Member multiregion.Member }
	// MemberDrained tells the journal that a leaving member has no replica left.
	MemberDrained struct{ Node raftimpl.NodeID }
	// RemoveStore takes a store that has no replica left out of the cluster.
	RemoveStore struct{ Node raftimpl.NodeID }
)

func (Split) isAction()           {}
func (Merge) isAction()           {}
func (Move) isAction()            {}
func (SendOrder) isAction()       {}
func (Reseed) isAction()          {}
func (RaiseCorrupt) isAction()    {}
func (HandOverJournal) isAction() {}
func (MemberJoined) isAction()    {}
func (MemberDrained) isAction()   {}
func (RemoveStore) isAction()     {}
