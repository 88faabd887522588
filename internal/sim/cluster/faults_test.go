package cluster

import (
	"fmt"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// outage is how long a fault lasts: from a blink to long enough for logs to be cut and replicas rebuilt.
func (w *world) outage() time.Duration {
	return w.within(pick(w.rand, time.Millisecond, simElection, 4*simElection, 4*simElection, 25*simElection))
}

func (w *world) revive(n *simNode) {
	if w.stormy {
		w.sim.After(w.outage(), n.start)
	}
}

func (w *world) powerCycle(n *simNode) {
	if n != nil && n.run != nil {
		n.crash()
		w.revive(n)
	}
}

func (w *world) cutPower() { w.powerCycle(pick(w.rand, w.nodes...)) }

func (w *world) powerCycleGently(n *simNode) {
	if n.isStore || (n != w.leader() && len(w.runningMembers()) == len(w.model.members)) {
		w.powerCycle(n)
	}
}

func (w *world) cutPowerGently() { w.powerCycleGently(pick(w.rand, w.nodes...)) }

func (w *world) cutSomePower() {
	for range 1 + len(w.nodes)/2 {
		w.cutPower()
	}
}

func (w *world) cutAllPower() {
	for _, n := range w.running() {
		n.crash()
		w.sim.After(w.within(2*simElection), n.start)
	}
	w.reached["power cut everywhere"]++
}

// doom has the power fail in the middle of the node's next flush, or of one of its next writes.
func (w *world) doom(n *simNode) {
	if n.run == nil || n.diskFails {
		return
	}
	if n.flushFails = w.chance(0.5); !n.flushFails {
		n.diskFails = true
		pick(w.rand, n.wal, n.checkpoints).FailAfter(w.rand.IntN(6))
	}
}

func (w *world) doomSome() { w.doom(pick(w.rand, w.nodes...)) }

func (w *world) slowDown(n *simNode) {
	if r := n.run; r != nil {
		r.loop.jobDelay = pick(w.rand, simHeartbeat/3, simHeartbeat, simElection)
		w.sim.After(w.outage(), func() { r.loop.jobDelay = 0 })
		w.note(n, "slow disk")
	}
}

func (w *world) slowSome() { w.slowDown(pick(w.rand, w.nodes...)) }

func (w *world) freeze(n *simNode) {
	if n.run != nil && w.sim.Now().After(n.loop.frozenUntil) {
		n.loop.frozenUntil = w.sim.Now().Add(w.outage())
		w.note(n, "frozen process")
	}
}

func (w *world) freezeSome() { w.freeze(pick(w.rand, w.nodes...)) }

// shutSomeDown hands over as a process does that is told to stop.
func (w *world) shutSomeDown() {
	n := pick(w.rand, w.nodes...)
	if n.run == nil {
		return
	}
	if n.isStore {
		n.regions.HandOver()
	} else {
		n.parts.HandOver()
	}
	n.leaving = true
	n.loop.After(w.within(simElection), func() {
		w.sim.After(0, func() {
			if w.stormy {
				w.powerCycle(n)
			}
		})
	})
	w.note(n, "handover")
}

// sever cuts the links from the nodes for which inside holds to the others, and back too unless oneWay is set.
func (w *world) sever(inside func(*simNode) bool, oneWay bool) (links [][2]raftimpl.NodeID) {
	for _, a := range w.nodes {
		for _, b := range w.nodes {
			if inside(a) != inside(b) && (inside(a) || !oneWay) {
				links = append(links, [2]raftimpl.NodeID{a.id, b.id})
				w.cut[links[len(links)-1]] = true
			}
		}
	}
	return links
}

func (w *world) mendLater(links [][2]raftimpl.NodeID) {
	w.sim.After(w.outage(), func() {
		for _, link := range links {
			delete(w.cut, link)
		}
	})
}

func (w *world) isolate(n *simNode) [][2]raftimpl.NodeID {
	w.note(n, "isolation")
	return w.sever(func(other *simNode) bool { return other == n }, false)
}

func (w *world) partition() {
	side, oneWay := map[*simNode]bool{}, w.chance(0.4)
	for _, n := range w.nodes {
		side[n] = w.chance(0.5)
	}
	if w.mendLater(w.sever(func(n *simNode) bool { return side[n] }, oneWay)); oneWay {
		w.reached["one-way partition"]++
	} else {
		w.reached["partition"]++
	}
}

func (w *world) isolateLeader() {
	if leader := w.leader(); leader != nil {
		w.mendLater(w.isolate(leader))
	}
}

func (w *world) handOverJournal() {
	if leader := w.leader(); leader != nil {
		leader.parts.Journal.Group().TransferLeadership(0)
	}
}

// deafen loses one group's messages to a node, or to all if that is nil, in place of any such fault before.
func (w *world) deafen(n *simNode, region multiregion.RegionID) {
	w.drop = func(group multiregion.RegionID, _, to raftimpl.NodeID) bool {
		return group == region && (n == nil || to == n.id)
	}
}

func (w *world) deafenForAWhile(n *simNode, region multiregion.RegionID) {
	if w.gentle && raftimpl.GroupID(region) == journal.GroupID {
		return
	}
	until := w.sim.Now().Add(w.outage() + w.outage())
	w.deafen(n, region)
	deaf := w.drop
	w.drop = func(group multiregion.RegionID, from, to raftimpl.NodeID) bool {
		return w.sim.Now().Before(until) && deaf(group, from, to)
	}
	w.reached["one group's messages lost"]++
}

func (w *world) deafenSome() {
	if regions := w.listedRegions(); len(regions) > 0 {
		w.deafenForAWhile(pick(w.rand, nil, pick(w.rand, w.nodes...)), pick(w.rand, regions...).ID)
	}
}

func (w *world) changeWeather() {
	w.net.Loss = pick(w.rand, 0, 0, 0.01, 0.1)
	w.net.Duplication = pick(w.rand, 0, 0.05, 0.3)
	w.net.MaxDelay = pick(w.rand, time.Millisecond, time.Millisecond, simHeartbeat/3, simElection/4)
}

// echo delivers some of the next messages a second time, much later.
func (w *world) echo() {
	left := 40
	w.tap = func(m message) bool {
		if left > 0 && m.from != m.to && len(m.payload) > 8 && (m.channel == channel.RegionCommand || w.chance(0.1)) {
			left--
			w.sim.After(w.outage()+w.outage(), func() { w.resend(m) })
		}
		return false
	}
}

// resend bypasses the tap.
func (w *world) resend(m message) {
	if n := w.node(m.from); n.run != nil {
		n.platform.Network.(tappedNetwork).Network.Send(m.to, m.channel, m.payload)
		w.reached["stale message"]++
	}
}

// steps are the moments of a split, merge or move at which faults are aimed.
var steps = []trace.Kind{
	trace.MergeOpened, trace.ReplicaFroze, trace.ReplicaAcceptedMerge, trace.MergeVerdictProposed, trace.MergeCommitDecided, trace.MergeAbortDecided, trace.ReplicaAwaitsSource, trace.ReplicaAbsorbedSource, trace.ReplicaRolledBack, trace.MergeCompleted,
	trace.ReplicaSplit, trace.RegionSplit, trace.ReplicasChanged, trace.ReplicaRemoved, trace.SnapshotStaged, trace.SnapshotInstalled,
}

// strike hits the node that has just taken a step, its region, the driver or everything.
func (w *world) strike(e event) {
	w.reached[faultAfter(e.kind)]++
	crash, deafen := func() { w.powerCycle(e.node) }, func() { w.deafenForAWhile(e.node, e.region) }
	fault := pick(w.rand,
		crash, crash, deafen, deafen, w.cutAllPower, w.cutPower, w.isolateLeader, w.handOverJournal, w.echo,
		func() { w.doom(e.node) },
		func() { w.slowDown(e.node) },
		func() { w.freeze(e.node) },
		func() { w.powerCycle(w.leader()) },
		func() { w.mendLater(w.isolate(e.node)) },
		func() { w.deafenForAWhile(nil, e.region) },
	)
	if w.gentle {
		fault = pick(w.rand, deafen, w.echo, func() { w.powerCycleGently(e.node) })
	}
	w.sim.After(pick(w.rand, 0, 0, w.within(3*time.Millisecond)), func() {
		if w.stormy {
			fault()
		}
	})
}

// heal ends every fault.
func (w *world) heal() {
	w.stormy, w.ambush, w.drop, w.tap = false, nil, nil, nil
	w.net.Loss, w.net.Duplication, w.net.MaxDelay = 0, 0, time.Millisecond
	clear(w.cut)
	for _, n := range w.nodes {
		if n.run != nil && (n.flushFails || n.diskFails || n.leaving) {
			n.crash()
		}
		n.start()
		n.measure(diskAmple)
		w.setClock(n, 0)
		if n.run != nil {
			n.loop.jobDelay = 0
			w.pass(max(0, n.loop.frozenUntil.Sub(w.sim.Now())))
		}
	}
}

func faultAfter(step trace.Kind) string { return fmt.Sprint("fault after: ", step) }
