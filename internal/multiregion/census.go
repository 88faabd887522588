package multiregion

import (
	"cmp"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// maxOrders bounds one poll. What does not fit is found again by a later survey.
const maxOrders = 4096

// census is what the driver has heard from the nodes in its term.
type census struct {
	nodes []*nodeRecord // the members and then the stores
	byID  map[raftimpl.NodeID]*nodeRecord
}

type nodeRecord struct {
	Address
	isStore bool
	learner bool
	stage   storeStage

	reports  map[RegionID]*Report // nil until it has answered
	seen     uint64
	polled   time.Time
	awaited  bool      // that poll is not answered yet
	lastLive time.Time // or when the driver first knew of it
	// answers says that it is alive and has reported, and live that it is not paused either.
	answers, live bool
	leaving       bool
	orders        []order
	format        wire.Format // the latest that it can read, or zero until it has said
	condition

	space raftimpl.Space
	// These are for its next notice.
	spare, dispensable bool
	share              Share

	// The planner counts these, as if the moves under way were done.
	bytes             int64
	replicas, leaders int
}

// takesReplicas reports whether a new replica may go to the node.
func (n *nodeRecord) takesReplicas() bool {
	return n.live && n.stage == storeStarted && !n.leaving && n.ailment == ailmentNone && n.space == raftimpl.SpaceAmple
}

// takesVoters reports whether a vote or a leadership may.
func (n *nodeRecord) takesVoters() bool { return n.takesReplicas() && !n.learner }

func (n *nodeRecord) order(o order) {
	if len(n.orders) < maxOrders {
		n.orders = append(n.orders, o)
	}
}

// refresh follows the journal's nodes and their liveness, and reports whether any of that changed.
func (c *census) refresh(env Env, members []Member, stores []store) (changed bool) {
	old, now := c.byID, env.Loop.Now()
	c.nodes, c.byID = nil, map[raftimpl.NodeID]*nodeRecord{}
	add := func(s store, isStore, learner bool) {
		n := old[s.ID]
		if n == nil {
			n, changed = &nodeRecord{lastLive: now}, true
		}
		answers, space := n.reports != nil && env.Host.Alive(s.ID), env.Host.Space(s.ID)
		changed = changed || answers != n.answers || space != n.space || s.stage != n.stage || learner != n.learner
		live := answers && !space.IsPaused()
		n.answers, n.space = answers, space
		if n.Address, n.isStore, n.learner, n.stage, n.live = s.Address, isStore, learner, s.stage, live; live {
			n.lastLive = now
		}
		c.nodes, c.byID[s.ID] = append(c.nodes, n), n
	}
	for _, m := range members {
		add(store{m.Address, m.Stage.asStore()}, false, m.Learner)
	}
	for _, s := range stores {
		add(s, true, false)
	}
	return changed || len(old) != len(c.nodes)
}

func (c *census) addresses() []Address {
	all := make([]Address, len(c.nodes))
	for i, n := range c.nodes {
		all[i] = n.Address
	}
	return all
}

// take reports whether the answer could be used. One that follows a lost answer
// cannot, and the next poll then gets a whole one.
func (n *nodeRecord) take(a answer) bool {
	n.awaited = false
	if a.whole {
		n.reports = map[RegionID]*Report{}
	} else if n.reports == nil || a.serial != n.seen+1 {
		return false
	}
	n.seen, n.leaving, n.condition = a.serial, a.leaving, a.condition
	for _, rp := range a.reports {
		if rp.Serial == 0 {
			delete(n.reports, rp.ID)
		} else {
			n.reports[rp.ID] = &rp
		}
	}
	return true
}

// report returns what a replica last said of its state, or nil.
func (c *census) report(id RegionID, replica raftimpl.ReplicaID) *Report {
	if n := c.byID[replica.Node]; n != nil {
		if rp := n.reports[id]; rp != nil && rp.Serial == replica.Serial && rp.Region != nil {
			return rp
		}
	}
	return nil
}

func (c *census) isLive(node raftimpl.NodeID) bool { return c.byID[node] != nil && c.byID[node].live }

// standing is a region of the directory, with what its replicas say of it.
type standing struct {
	*Descriptor
	bytes, keys int64
	// applied is how far the foremost replica has come.
	applied raftimpl.Index
	leader  raftimpl.NodeID // zero unless a live one is at this epoch
	// steady says that every replica is live, durable and at this epoch, and that none is damaged or short of space.
	steady bool
}

func (c *census) standingOf(d *Descriptor) standing {
	s := standing{Descriptor: d, steady: true}
	for _, replica := range d.Replicas() {
		rp := c.report(d.ID, replica)
		current := rp != nil && rp.Region.Epoch == d.Epoch && c.isLive(replica.Node)
		s.steady = s.steady && current && rp.Durable && !rp.Damaged && !c.byID[replica.Node].space.IsShort()
		if current && rp.Leads {
			s.leader = replica.Node
		}
		if rp != nil && rp.Region.Span.Equal(d.Span) && rp.Applied > s.applied {
			s.applied, s.bytes, s.keys = rp.Applied, rp.Bytes, rp.Keys
		}
	}
	return s
}

// standings returns the regions in key order, and whether they tile the key
// space. They do not while the directory has heard of only one half of a split.
func (c *census) standings(l *Ledger) (regions []standing, whole bool) {
	regions, whole = make([]standing, 0, l.directory.Len()), true
	for span, d := range l.directory.Within(mvcc.Span{}) {
		if span.Equal(d.Span) {
			regions = append(regions, c.standingOf(d))
		} else {
			whole = false
		}
	}
	return regions, whole
}

// orderCleanUp compares every replica with the directory. One that is behind
// gets proof of what it has missed, and one that is obsolete is told so.
func (c *census) orderCleanUp(l *Ledger) {
	directory := make(map[RegionID]*Descriptor, l.directory.Len())
	for _, d := range l.directory.Within(mvcc.Span{}) {
		if old := directory[d.ID]; old == nil || old.Epoch.before(d.Epoch) {
			directory[d.ID] = d
		}
	}
	for _, n := range c.nodes {
		var orders []order
		for _, rp := range n.reports {
			if o, needed := c.cleanUp(l, n.ID, rp, directory[rp.ID]); needed && n.answers {
				orders = append(orders, o)
			}
		}
		slices.SortFunc(orders, func(a, b order) int { return cmp.Compare(a.region, b.region) })
		for _, o := range orders {
			n.order(o)
		}
	}
}

func (c *census) cleanUp(l *Ledger, node raftimpl.NodeID, rp *Report, d *Descriptor) (o order, needed bool) {
	o = order{region: rp.ID, serial: rp.Serial}
	if d == nil {
		o.kind, needed = mergedAway(l, node, rp)
		return o, needed
	}
	if replica, _ := d.replicaOn(node); replica.Serial == rp.Serial {
		o.kind, o.proof = orderProve, d.Since
		return o, rp.Region != nil && rp.Region.Epoch.before(d.Epoch)
	}
	// Until most voters know of the removal, they may need this replica to elect a leader.
	know := 0
	for _, voter := range d.Members.Voters {
		if other := c.report(d.ID, voter); other != nil && other.Region.Epoch.ConfVer >= d.Epoch.ConfVer {
			know++
		}
	}
	o.kind = orderRemoved
	return o, uint64(rp.Serial) <= d.Epoch.ConfVer && 2*know > len(d.Members.Voters)
}

// mergedAway judges a replica whose region is not in the directory. If that
// were a new child, the directory would still have something older at its first key.
func mergedAway(l *Ledger, node raftimpl.NodeID, rp *Report) (orderKind, bool) {
	if rp.Region == nil {
		return 0, false
	}
	kind := orderMergedElsewhere
	for _, d := range l.directory.Within(rp.Region.Span) {
		if d.Epoch.Version <= rp.Region.Epoch.Version {
			return 0, false
		}
		if d.isOn(node) {
			kind = orderMerged
		}
	}
	return kind, true
}
