package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

type nodeIDs = []raftimpl.NodeID

// fixture builds an Input. It starts as a healthy cluster in which nothing is
// due: a region splits above 1000 bytes and merges below 100, node 1 leads the
// journal, and the leaders have just been balanced.
type fixture struct {
	Input
	nodes   []*Node
	regions []*multiregion.Descriptor
	// news is applied to the directory, on top of regions.
	news ledger.UpdateDirectory
}

// newFixture returns a cluster of the members 1, 2 and so on. replicas is Policy.Replicas.
func newFixture(members, replicas int) *fixture {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	f := &fixture{Input: Input{
		Now: now, Wall: now, Self: 1, ElectionTimeout: time.Second,
		Policy: Policy{SplitBytes: 1000, MergeBytes: 100, MergeDelay: time.Minute, Replicas: replicas, RebuildDelay: time.Hour},
		Memory: Memory{LeadersBalanced: now},
	}}
	for range members {
		f.Members = append(f.Members, multiregion.Member{Address: f.addNode().Address})
	}
	return f
}

func (f *fixture) addNode() *Node {
	n := &Node{
		Address: multiregion.Address{ID: raftimpl.NodeID(len(f.nodes) + 1)}, Stage: ledger.StoreStarted,
		Reports: map[multiregion.RegionID]*multiregion.Report{}, Condition: multiregion.Condition{HasJournal: true},
		Responsive: true, Live: true, LastLive: f.Now,
	}
	f.nodes = append(f.nodes, n)
	return n
}

func (f *fixture) addStore(stage ledger.StoreStage) {
	n := f.addNode()
	n.IsStore, n.Stage, n.HasJournal = true, stage, false
}

func (f *fixture) node(id raftimpl.NodeID) *Node { return f.nodes[id-1] }

func (f *fixture) report(region multiregion.RegionID, node raftimpl.NodeID) *multiregion.Report {
	return f.node(node).Reports[region]
}

// addRegion adds a steady region after the others, with the next ID. Its first voter leads it.
func (f *fixture) addRegion(bytes int64, voters ...raftimpl.NodeID) *multiregion.Descriptor {
	d := regiontest.Region(multiregion.RegionID(len(f.regions)+1), "", "", 5, voters...)
	if len(f.regions) > 0 {
		d.Span.Start = fmt.Appendf(nil, "%03d", d.ID)
		f.regions[len(f.regions)-1].Span.End = d.Span.Start
	}
	f.regions = append(f.regions, d)
	for i, node := range voters {
		f.node(node).Reports[d.ID] = &multiregion.Report{
			ID: d.ID, Serial: 1, Region: d, Applied: 10, Bytes: bytes, Keys: 4, Leads: i == 0, Durable: true,
		}
	}
	return d
}

// addRegions adds a region of each size, on the nodes 1, 2 and 3.
func (f *fixture) addRegions(sizes ...int64) {
	for _, bytes := range sizes {
		f.addRegion(bytes, 1, 2, 3)
	}
}

func (f *fixture) addLearner(d *multiregion.Descriptor, node raftimpl.NodeID) {
	d.Members.Learners = append(d.Members.Learners, raftimpl.ReplicaID{Node: node, Serial: 1})
	f.node(node).Reports[d.ID] = &multiregion.Report{ID: d.ID, Serial: 1, Region: d, Durable: true}
}

func (f *fixture) down(id raftimpl.NodeID, since time.Duration) {
	n := f.node(id)
	n.Responsive, n.Live, n.LastLive = false, false, f.Now.Add(-since)
}

// setMember changes a member as the driver's poller would.
func (f *fixture) setMember(id raftimpl.NodeID, stage multiregion.Stage, learner bool) {
	f.Members[id-1].Stage, f.Members[id-1].Learner = stage, learner
	f.node(id).Learner = learner
	switch stage {
	case multiregion.Added:
		f.node(id).Stage = ledger.StoreAdded
	case multiregion.Leaving:
		f.node(id).Stage = ledger.StoreDraining
	}
}

func (f *fixture) run(kind OperationKind, wanted nodeIDs, regions ...multiregion.RegionID) {
	f.Running = append(f.Running, Operation{Kind: kind, Regions: regions, Wanted: multiregion.Layout{Voters: wanted}})
}

// hearOfHalfASplit has the directory learn of a child of the last region, and not of what is left of its parent.
func (f *fixture) hearOfHalfASplit() {
	parent := f.regions[len(f.regions)-1]
	child := regiontest.Region(99, "x", "", parent.Epoch.Version+1, parent.Voters()...)
	f.news = append(f.news, child)
	for i, node := range child.Voters() {
		f.node(node).Reports[child.ID] = &multiregion.Report{ID: child.ID, Serial: 1, Region: child, Applied: 1, Bytes: 500, Leads: i == 0, Durable: true}
	}
}

func (f *fixture) input() Input {
	in := f.Input
	in.Cluster = new(NewCluster(f.nodes))
	in.Ledger = ledger.NewSeeded(f.regions, multiregion.FirstWatermark)
	in.Ledger.Apply(f.news)
	for _, n := range f.nodes {
		if n.IsStore {
			in.Ledger.Apply(ledger.Store{Address: n.Address, Stage: n.Stage})
		}
	}
	return in
}

func describe(action Action) string {
	switch a := action.(type) {
	case Split:
		return fmt.Sprint("split ", a.Region.ID)
	case Merge:
		return fmt.Sprintf("merge %d into %d", a.Source.ID, a.Target.ID)
	case Move:
		text := fmt.Sprintf("move %d to %v", a.Region.ID, slices.Sorted(slices.Values(a.To.Voters)))
		if len(a.To.Learners) > 0 {
			text += fmt.Sprint(" with learners ", a.To.Learners)
		}
		return text
	case SendOrder:
		if a.Order.Kind == multiregion.OrderTransferLeader {
			return fmt.Sprintf("transfer %d from %v to %v", a.Order.Region, a.Node, a.Order.To)
		}
		verb := map[multiregion.OrderKind]string{
			multiregion.OrderProveCommit: "prove", multiregion.OrderDestroyRemoved: "destroy removed", multiregion.OrderMarkMerged: "mark merged",
			multiregion.OrderDestroyMerged: "destroy merged", multiregion.OrderStartReplica: "start",
		}[a.Order.Kind]
		return fmt.Sprintf("%s %d on %v", verb, a.Order.Region, a.Node)
	case Reseed:
		return fmt.Sprint("reseed ", a.Node)
	case RaiseCorrupt:
		return fmt.Sprint("corrupt ", a.Node)
	case HandOverJournal:
		return fmt.Sprint("journal to ", a.To)
	case MemberJoined:
		return fmt.Sprint("joined ", a.Member.ID)
	case MemberDrained:
		return fmt.Sprint("drained ", a.Node)
	case RemoveStore:
		return fmt.Sprint("remove store ", a.Node)
	default:
		return fmt.Sprintf("%+v", a)
	}
}

// planCase changes a fixture, and lists all the actions that its plan must have.
type planCase struct {
	name   string
	change func(*fixture)
	want   string
}

func unchanged(*fixture) {}

// checkPlans makes a plan for each case, starting from a new base each time.
func checkPlans(t *testing.T, base func() *fixture, cases []planCase) {
	t.Helper()
	checkActions(t, base, func(in Input) []Action { return Decide(in).Actions }, cases)
}

func checkActions(t *testing.T, base func() *fixture, decide func(Input) []Action, cases []planCase) {
	t.Helper()
	for _, c := range cases {
		f := base()
		c.change(f)
		var actions []string
		for _, a := range decide(f.input()) {
			actions = append(actions, describe(a))
		}
		if got := strings.Join(actions, "; "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

// threeMembers returns a base in which regions of some sizes are on each of three members.
func threeMembers(sizes ...int64) func() *fixture {
	return func() *fixture {
		f := newFixture(3, 0)
		f.addRegions(sizes...)
		return f
	}
}
