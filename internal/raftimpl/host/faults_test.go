package host

import (
	"time"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func (w *world) revive(n *testNode, longestPause time.Duration) {
	w.sim.After(w.within(longestPause), func() {
		if n.host == nil && w.rough {
			n.start()
		}
	})
}

func (w *world) powerCycle(n *testNode) {
	if n.host != nil && w.rough {
		n.crash()
		w.reached["power cut"]++
		w.revive(n, pick(w, []time.Duration{time.Millisecond, heartbeat, 4 * electionTimeout}))
	}
}

func (w *world) cutPower() { w.powerCycle(pick(w, w.nodes)) }

func (w *world) cutAllPower() {
	for _, n := range w.nodes {
		w.powerCycle(n)
	}
	w.reached["power cut everywhere"]++
}

// failDisk stops a node in the middle of a write, which cutPower cannot.
func (w *world) failDisk() {
	if n := pick(w, w.nodes); n.host != nil && !n.diskFails {
		n.diskFails = true
		n.disk.FailAfter(w.rand.IntN(10))
	}
}

func (w *world) shutOneDown() {
	if n := pick(w, w.nodes); n.host != nil {
		n.shutDown()
		w.reached["shutdown"]++
		w.revive(n, electionTimeout)
	}
}

// restartReplica stops and starts one replica while its node goes on.
func (w *world) restartReplica() {
	w.anyMachine(func(m *testMachine) {
		if !m.installing {
			m.stop()
			m.node.run(m.history, m.node.saved[m.history.id])
			w.reached["replica restarted"]++
		}
	})
}

func (w *world) partition() {
	w.reconnect()
	side, oneWay := w.rand.Uint32(), w.chance(0.4)
	for _, a := range w.nodes {
		for _, b := range w.nodes {
			if side>>a.id&1 == 1 && side>>b.id&1 == 0 {
				w.cut[[2]raftimpl.NodeID{a.id, b.id}] = true
				w.cut[[2]raftimpl.NodeID{b.id, a.id}] = !oneWay
			}
		}
	}
	if oneWay {
		w.reached["one-way partition"]++
	} else {
		w.reached["partition"]++
	}
}

func (w *world) isolateLeader() {
	if leader := pick(w, w.groups).leader(); leader != nil {
		w.reconnect()
		w.isolate(leader.id.Node)
	}
}

func (w *world) reconnect() { clear(w.cut) }

func (w *world) changeWeather() {
	w.net.Loss = pick(w, []float64{0, 0.02, 0.1, 0.3})
	w.net.Duplication = pick(w, []float64{0, 0.05, 0.3})
	w.net.MaxDelay = pick(w, []time.Duration{time.Millisecond, heartbeat, electionTimeout / 2})
}

func (w *world) slowDisk() {
	pick(w, w.nodes).jobDelay = pick(w, []time.Duration{0, heartbeat, 2 * electionTimeout})
}

func (w *world) changeSpace() {
	if n := pick(w, w.nodes); n.host != nil {
		n.host.SetSpace(pick(w, []raftimpl.Space{raftimpl.SpaceAmple, raftimpl.SpaceShort, raftimpl.SpacePaused, raftimpl.SpaceCatchingUp}))
		w.reached["change of space"]++
	}
}
