package multiregion

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// pinFor is how long balancing leaves a region where an operator has put it.
const pinFor = 10 * time.Minute

// ErrBusy says that nothing was done, and that asking again shortly may work.
var ErrBusy = errors.New("the placement driver or the region is busy with something else")

// Refusal says why what was asked cannot be done.
type Refusal string

func (r Refusal) Error() string { return string(r) }

func refusef(format string, args ...any) error { return Refusal(fmt.Sprintf(format, args...)) }

// RegionState says what the driver is doing with a region.
type RegionState string

// The states that a region can be seen in.
const (
	StateNormal    RegionState = "normal"
	stateSplitting RegionState = "splitting"
	stateMerging   RegionState = "merging"
	stateMoving    RegionState = "moving"

	// stateReseating is a move that copies nothing, and is shown as stateMoving.
	stateReseating     RegionState = "reseating"
	stateAddingStore   RegionState = "adding a store"
	stateRemovingStore RegionState = "removing a store"
)

// RegionInfo is a region as an operator sees it. Its size leaves out what is still in the tail.
type RegionInfo struct {
	Descriptor
	State       RegionState
	Leader      raftimpl.NodeID // zero if unknown
	Bytes, Keys int64
}

// NodeInfo is a member or a store as an operator sees it.
type NodeInfo struct {
	Address
	Store, Started, Draining, Alive bool
	Replicas, Leaders               int
	Bytes                           int64
	// Lag is the entries that its replicas had yet to apply when it last reported.
	Lag raftimpl.Index
}

// informed reports whether every node that is up has answered this driver.
func (d *Driver) informed() bool {
	return !slices.ContainsFunc(d.census.nodes, func(n *nodeRecord) bool { return !n.answers && d.env.Host.Alive(n.ID) })
}

// Regions lists the regions in key order. They tile the key space.
func (d *Driver) Regions() ([]RegionInfo, error) {
	regions, whole := d.census.standings(d.ledger())
	if !whole || !d.informed() {
		return nil, ErrBusy
	}
	infos := make([]RegionInfo, len(regions))
	for i, s := range regions {
		infos[i] = RegionInfo{*s.Descriptor, StateNormal, s.leader, s.bytes, s.keys}
		if op := d.engaged[s.ID]; op != nil {
			if infos[i].State = op.state; op.state == stateReseating {
				infos[i].State = stateMoving
			}
		}
	}
	return infos, nil
}

// Nodes lists the members and then the stores, with what each holds now.
func (d *Driver) Nodes() ([]NodeInfo, error) {
	if !d.informed() {
		return nil, ErrBusy
	}
	regions, _ := d.census.standings(d.ledger())
	infos := make([]NodeInfo, len(d.census.nodes))
	for i, n := range d.census.nodes {
		info := NodeInfo{Address: n.Address, Store: n.isStore, Started: n.stage != storeAdded, Draining: n.stage == storeDraining, Alive: n.live}
		for _, s := range regions {
			if s.isOn(n.ID) {
				info.Replicas++
				info.Bytes += s.bytes
			}
			if rp := n.reports[s.ID]; rp != nil && rp.Region != nil && rp.Applied < s.applied {
				info.Lag += s.applied - rp.Applied
			}
			if s.leader == n.ID {
				info.Leaders++
			}
		}
		infos[i] = info
	}
	return infos, nil
}

// Split makes key the start of a new region. Like the other operations it
// calls finished once, in this step or a later one.
func (d *Driver) Split(key []byte, finished func(error)) {
	switch span, region := d.ledger().directory.At(key); {
	case len(key) == 0:
		finished(Refusal("the key to split at is empty"))
	case !span.Equal(region.Span):
		finished(ErrBusy)
	case bytes.Equal(key, span.Start):
		finished(refusef("region %d already starts at that key", region.ID))
	case d.engaged[region.ID] != nil:
		finished(ErrBusy)
	default:
		d.split(region, key, finished)
	}
}

// idle returns a region that exists and that an operation can start on.
func (d *Driver) idle(id RegionID) (standing, error) {
	region := d.ledger().find(id)
	switch {
	case region == nil:
		return standing{}, refusef("there is no region %d", id)
	case d.engaged[id] != nil || !d.informed():
		return standing{}, ErrBusy
	}
	return d.census.standingOf(region), nil
}

// Merge merges source into its neighbour target.
func (d *Driver) Merge(sourceID, targetID RegionID, finished func(error)) {
	source, sourceErr := d.idle(sourceID)
	target, targetErr := d.idle(targetID)
	dead := func(node raftimpl.NodeID) bool { return !d.census.isLive(node) }
	switch err := cmp.Or(sourceErr, targetErr); {
	case err != nil:
		finished(err)
	case sourceID == targetID:
		finished(Refusal("a region cannot merge into itself"))
	case !source.adjoins(target.Descriptor):
		finished(refusef("regions %d and %d are not neighbours", sourceID, targetID))
	case source.bytes+target.bytes > d.placement.SplitBytes:
		finished(refusef("together the regions hold %d bytes, so they would split again: --region-split-bytes is %d",
			source.bytes+target.bytes, d.placement.SplitBytes))
	case slices.ContainsFunc(target.seats().all(), dead):
		finished(errUnsteady)
	default:
		d.merge(source.Descriptor, target.Descriptor, finished)
	}
}

// Move takes a region's replica from one node to another.
func (d *Driver) Move(id RegionID, from, to raftimpl.NodeID, finished func(error)) {
	region, err := d.idle(id)
	switch destination := d.census.byID[to]; {
	case err != nil:
		finished(err)
	case d.placement.Replicas == 0:
		finished(Refusal("every member holds every region: run the members with --region-replicas to place replicas"))
	case !slices.Contains(region.voters(), from):
		finished(refusef("region %d has no replica on node %s", id, from))
	case slices.Contains(region.voters(), to):
		finished(refusef("region %d already has a replica on node %s", id, to))
	case destination == nil:
		finished(refusef("there is no node %s", to))
	case destination.learner:
		finished(refusef("node %s is a learner: promote it first", to))
	case !destination.takesReplicas():
		finished(refusef("node %s is not running, or is being removed", to))
	default:
		d.planner.pinned[id] = d.env.Loop.Now().Add(pinFor)
		d.move(region.Descriptor, region.seats().replaced(from, to), finished)
	}
}
