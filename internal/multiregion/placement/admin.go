package placement

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	// pinFor is how long balancing leaves a region where an operator has put it.
	pinFor = 10 * time.Minute
	// maxStores keeps polls, and the nodes' heartbeats to each other, small.
	maxStores = 256
)

// Admin takes an operator's requests to a Driver. It checks each, and then starts
// the same operation that a plan would. It lives on the loop.
//
// A method that takes done calls it once, in this step or a later one. The error
// is a multiregion.Refusal, multiregion.ErrBusy or multiregion.ErrInterrupted.
type Admin struct {
	config         *Config
	log            LedgerLog
	cluster        *plan.Cluster
	refreshCluster func()
	executor       *executor
	// pin keeps balancing away from a region until some time.
	pin func(multiregion.RegionID, time.Time)
}

func refusef(format string, args ...any) error {
	return multiregion.Refusal(fmt.Sprintf(format, args...))
}

// hasHeardFromAll reports whether every node that is up has answered this driver.
func (a *Admin) hasHeardFromAll() bool {
	return !slices.ContainsFunc(a.cluster.Nodes(), func(n *plan.Node) bool { return !n.Responsive && a.config.Heartbeats.Alive(n.ID) })
}

// Regions lists the regions in key order. They tile the key space.
func (a *Admin) Regions() ([]multiregion.RegionInfo, error) {
	regions, tiled := a.cluster.Regions(currentLedger(a.log))
	if !tiled || !a.hasHeardFromAll() {
		return nil, multiregion.ErrBusy
	}
	infos := make([]multiregion.RegionInfo, len(regions))
	for i, s := range regions {
		infos[i] = multiregion.RegionInfo{Descriptor: *s.Descriptor, State: a.stateOf(s.ID), Leader: s.Leader, Bytes: s.Bytes, Keys: s.Keys}
	}
	return infos, nil
}

func (a *Admin) stateOf(id multiregion.RegionID) multiregion.RegionState {
	switch op := a.executor.engaged[id]; {
	case op == nil:
		return multiregion.StateNormal
	case op.kind == plan.Splitting:
		return multiregion.StateSplitting
	case op.kind == plan.Merging:
		return multiregion.StateMerging
	default:
		return multiregion.StateMoving
	}
}

// Nodes lists the members and then the stores, with what each holds now.
func (a *Admin) Nodes() ([]multiregion.NodeInfo, error) {
	if !a.hasHeardFromAll() {
		return nil, multiregion.ErrBusy
	}
	regions, _ := a.cluster.Regions(currentLedger(a.log))
	infos := make([]multiregion.NodeInfo, len(a.cluster.Nodes()))
	for i, n := range a.cluster.Nodes() {
		info := multiregion.NodeInfo{
			Address: n.Address, Store: n.IsStore, Started: n.Stage != ledger.StoreAdded, Draining: n.Stage == ledger.StoreDraining, Alive: n.Live,
		}
		for _, s := range regions {
			if s.IsOn(n.ID) {
				info.Replicas++
				info.Bytes += s.Bytes
			}
			if rp := n.Reports[s.ID]; rp != nil && rp.Region != nil && rp.Applied < s.Applied {
				info.Lag += s.Applied - rp.Applied
			}
			if s.Leader == n.ID {
				info.Leaders++
			}
		}
		infos[i] = info
	}
	return infos, nil
}

// Events returns the last operations that ended while this member led, oldest first.
func (a *Admin) Events() []multiregion.Event { return slices.Clone(a.executor.events.recent) }

// Split makes a key the start of a new region.
func (a *Admin) Split(key []byte, done func(error)) {
	switch span, region := currentLedger(a.log).RegionAt(key); {
	case len(key) == 0:
		done(multiregion.Refusal("the key to split at is empty"))
	case !span.Equal(region.Span):
		done(multiregion.ErrBusy)
	case bytes.Equal(key, span.Start):
		done(refusef("region %d already starts at that key", region.ID))
	case a.executor.engaged[region.ID] != nil:
		done(multiregion.ErrBusy)
	default:
		startSplit(a.executor, region, key, done)
	}
}

// idleRegion returns a region that exists and that an operation can start on.
func (a *Admin) idleRegion(id multiregion.RegionID) (plan.RegionStatus, error) {
	region := currentLedger(a.log).Find(id)
	switch {
	case region == nil:
		return plan.RegionStatus{}, refusef("there is no region %d", id)
	case a.executor.engaged[id] != nil || !a.hasHeardFromAll():
		return plan.RegionStatus{}, multiregion.ErrBusy
	}
	return a.cluster.Status(region), nil
}

// Merge merges a region into its neighbour.
func (a *Admin) Merge(sourceID, targetID multiregion.RegionID, done func(error)) {
	source, sourceErr := a.idleRegion(sourceID)
	target, targetErr := a.idleRegion(targetID)
	isDown := func(node raftimpl.NodeID) bool { return !a.cluster.IsLive(node) }
	switch err := cmp.Or(sourceErr, targetErr); {
	case err != nil:
		done(err)
	case sourceID == targetID:
		done(multiregion.Refusal("a region cannot merge into itself"))
	case !source.Adjoins(target.Descriptor):
		done(refusef("regions %d and %d are not neighbours", sourceID, targetID))
	case source.Bytes+target.Bytes > a.config.Policy.SplitBytes:
		done(refusef("together the regions hold %d bytes, so they would split again: --region-split-bytes is %d",
			source.Bytes+target.Bytes, a.config.Policy.SplitBytes))
	case slices.ContainsFunc(target.Layout().All(), isDown):
		done(errUnsteady)
	default:
		startMerge(a.executor, source.Descriptor, target.Descriptor, done)
	}
}

// Move takes a region's replica from one node to another.
func (a *Admin) Move(id multiregion.RegionID, from, to raftimpl.NodeID, done func(error)) {
	region, err := a.idleRegion(id)
	switch destination := a.cluster.Node(to); {
	case err != nil:
		done(err)
	case a.config.Policy.Replicas == 0:
		done(multiregion.Refusal("every member holds every region: run the members with --region-replicas to place replicas"))
	case !slices.Contains(region.Voters(), from):
		done(refusef("region %d has no replica on node %s", id, from))
	case slices.Contains(region.Voters(), to):
		done(refusef("region %d already has a replica on node %s", id, to))
	case destination == nil:
		done(refusef("there is no node %s", to))
	case destination.Learner:
		done(refusef("node %s is a learner: promote it first", to))
	case !destination.TakesReplicas():
		done(refusef("node %s is not running, or is being removed", to))
	default:
		a.pin(id, a.config.Loop.Now().Add(pinFor))
		startMove(a.executor, region.Descriptor, region.Layout().WithVoterMoved(from, to), done)
	}
}

// AddStore makes a store known, and gives it an ID. It gets replicas once it has started.
func (a *Admin) AddStore(name string, peerURLs []string, done func(raftimpl.NodeID, error)) {
	if err := a.checkNewStore(name, peerURLs); err != nil {
		done(0, err)
		return
	}
	// The lowest bit is set because zero is no node.
	id := raftimpl.NodeID(a.config.Rand.Uint64() | 1)
	op := a.executor.begin(plan.AddingStore, func(err error) { done(id, err) })
	op.log(ledger.Store{Address: multiregion.Address{ID: id, Name: name, PeerURLs: peerURLs}, Stage: ledger.StoreAdded}, func() {
		a.refreshCluster()
		op.end(nil)
	})
}

func (a *Admin) checkNewStore(name string, peerURLs []string) error {
	switch {
	case a.executor.isAddingStore():
		return multiregion.ErrBusy
	case name == "" || len(peerURLs) == 0:
		return multiregion.Refusal("a store needs a name and a peer URL")
	case a.config.Policy.Replicas == 0:
		return multiregion.Refusal("every member holds every region, so a store would get none: run the members with --region-replicas first")
	case currentLedger(a.log).StoreCount() >= maxStores:
		return refusef("a cluster can have %d stores at most", maxStores)
	}
	for _, n := range a.cluster.Nodes() {
		if n.Name == name {
			return refusef("node %s is already named %q", n.ID, name)
		}
		if i := slices.IndexFunc(peerURLs, func(url string) bool { return slices.Contains(n.PeerURLs, url) }); i >= 0 {
			return refusef("node %s already has the peer URL %q", n.ID, peerURLs[i])
		}
	}
	return nil
}

// RemoveStore logs that a store is draining, so that plans go on to empty and
// remove it under any leader. It calls done once the store is gone.
func (a *Admin) RemoveStore(id raftimpl.NodeID, done func(error)) {
	switch n := a.cluster.Node(id); {
	case n == nil:
		done(refusef("there is no store %s", id))
		return
	case !n.IsStore:
		done(refusef("node %s is a member, not a store", id))
		return
	}
	op := a.executor.begin(plan.RemovingStore, done)
	var wait func()
	wait = func() {
		if a.cluster.Node(id) == nil {
			op.end(nil)
		} else {
			op.after(tickInterval, wait)
		}
	}
	op.log(ledger.AdvanceStore{ID: id, Stage: ledger.StoreDraining}, wait)
}
