package host

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	defaultSeeds = 60
	stormLength  = 60 * electionTimeout
)

// mustReach lists what a run of defaultSeeds or more has to meet for its passing to mean anything.
var mustReach = []string{
	"election", "commit", "change of voters", "return under a new serial", "replica destroyed",
	"read on a leader", "read on a follower", "handover", "fragments joined", "fragments dropped",
	"snapshot installed", "snapshot refused", "snapshot aborted", "initialisation", "uninitialised replica with a log",
	"power cut", "power cut everywhere", "disk failure", "shutdown", "replica restarted", "partition", "one-way partition",
	"sleep", "election after sleep", "proof of commit", "change of space",
}

func envNumber(t *testing.T, name string, otherwise uint64) uint64 {
	text := os.Getenv(name)
	if text == "" {
		return otherwise
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return n
}

func TestSimulation(t *testing.T) {
	first, count := envNumber(t, "HMETCD_SEED", 1), uint64(defaultSeeds)
	if os.Getenv("HMETCD_SEED") != "" {
		count = 1
	}
	count = envNumber(t, "HMETCD_SEEDS", count)
	reached := map[string]int{}
	for seed := first; seed < first+count; seed++ {
		passed := t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			for what, n := range simulate(t, seed).reached {
				reached[what] += n
			}
		})
		if !passed {
			t.Fatalf("replay with: HMETCD_SEED=%d go test ./internal/raftimpl/host -run 'TestSimulation$'", seed)
		}
	}
	for _, what := range mustReach {
		t.Logf("%8d %s", reached[what], what)
		if reached[what] == 0 && count >= defaultSeeds {
			t.Errorf("never reached: %s", what)
		}
	}
}

func TestSimulationRepeats(t *testing.T) {
	a, b, other := simulate(t, 7), simulate(t, 7), simulate(t, 8)
	if a.trace != b.trace || !maps.Equal(a.reached, b.reached) {
		t.Errorf("one seed gave two runs:\n%x %v\n%x %v", a.trace, a.reached, b.trace, b.reached)
	}
	if a.trace == other.trace {
		t.Error("two seeds gave one run")
	}
}

// action is something that a storm does. Each seed draws its own weights, and
// leaves some actions out, so that no fault always masks another.
type action struct {
	weight int
	run    func(*world)
}

var (
	workload = []action{
		{60, (*world).proposeSome}, {40, (*world).readSome}, {12, (*world).changeMembers},
		{3, (*world).handOver}, {2, (*world).nudge}, {2, (*world).prove},
	}
	faults = []action{
		{6, (*world).cutPower}, {1, (*world).cutAllPower}, {1, (*world).failDisk}, {1, (*world).shutOneDown},
		{2, (*world).restartReplica}, {5, (*world).partition}, {5, (*world).isolateLeader}, {8, (*world).reconnect},
		{3, (*world).changeWeather}, {3, (*world).slowDisk}, {3, (*world).changeSpace},
	}
)

func simulate(t *testing.T, seed uint64) *world {
	w := newWorld(t, seed, 3+int(seed%3))
	w.rough, w.catchUpEntries, w.chunks = true, pick(w, []int{0, 5, 100}), w.rand.IntN(10)
	for i := range 3 {
		var voters []raftimpl.NodeID
		for _, node := range w.rand.Perm(len(w.nodes))[:pick(w, []int{1, 2, 3, 3, 3, len(w.nodes)})] {
			voters = append(voters, raftimpl.NodeID(node+1))
		}
		h := w.found(i > 0, voters...)
		for _, late := range voters[1:] {
			if w.chance(0.4) {
				w.node(late).saved[h.id] = savedReplica{serial: 1}
			}
		}
	}
	w.startAll()
	w.storm()
	w.heal()
	w.checkLiveness()
	return w
}

func (w *world) storm() {
	end := w.sim.Now().Add(stormLength)
	calm := false
	w.repeat(end, 10*electionTimeout, func() { calm = w.chance(0.25) })
	work, harm := w.weigh(workload), w.weigh(faults)
	w.repeat(end, pick(w, []time.Duration{heartbeat / 4, heartbeat, 3 * heartbeat}), func() {
		if !calm {
			pick(w, work)(w)
		}
	})
	w.repeat(end, pick(w, []time.Duration{electionTimeout / 2, electionTimeout, 3 * electionTimeout}), func() { pick(w, harm)(w) })
	w.repeat(end, electionTimeout/2, func() {
		for _, h := range w.groups {
			h.checkLogs()
			if leader := h.leader(); leader != nil && leader.group.replica.Asleep() {
				w.reached["sleep"]++
			}
		}
	})
	w.repeat(end, 4*electionTimeout, func() { w.revive(pick(w, w.nodes), 1) })
	// Large proposals are costly, so only some seeds have one.
	if w.chance(0.4) {
		w.sim.After(w.within(stormLength/2), w.proposeLarge)
	}
	w.sim.Run(stormLength)
}

func (w *world) repeat(end time.Time, longestPause time.Duration, run func()) {
	w.sim.After(w.within(longestPause), func() {
		if w.sim.Now().Before(end) {
			run()
			w.repeat(end, longestPause, run)
		}
	})
}

func (w *world) weigh(actions []action) (lots []func(*world)) {
	lots = append(lots, actions[0].run)
	for _, a := range actions {
		for range a.weight * pick(w, []int{0, 1, 1, 1, 4}) {
			lots = append(lots, a.run)
		}
	}
	return lots
}

func (w *world) heal() {
	w.reconnect()
	w.net.Loss, w.net.Duplication, w.net.MaxDelay = 0, 0, time.Millisecond
	w.rough, w.tap = false, nil
	for _, n := range w.nodes {
		if n.jobDelay = 0; n.diskFails {
			n.crash()
		}
		if n.host != nil {
			n.host.SetSpace(raftimpl.SpaceAmple)
		}
	}
	w.startAll()
}

func (w *world) checkLiveness() {
	for _, h := range w.groups {
		h.settle()
		for _, id := range h.latest.replicas() {
			h.on(id.Node).read()
		}
		before := h.latest.Index
		w.await("commit after healing", func() bool {
			if leader := h.leader(); leader != nil && leader.group.LastIndex() <= before {
				_, _ = leader.propose([]byte("healed")) // refused during a handover, and tried again
			}
			return h.latest.Index > before
		})
		h.settle().must(h.highestRead <= h.latest.Index, "a read index was never committed")
		h.checkLogs()
		for _, m := range h.machines() {
			if !slices.Contains(h.latest.replicas(), m.id) {
				m.destroy()
			}
		}
	}
	w.await("end of all snapshot transfers", func() bool {
		return !slices.ContainsFunc(w.nodes, func(n *testNode) bool { return n.openSources+n.openSinks > 0 })
	})
	for _, h := range w.groups[1:] {
		h.awaitSleep()
	}
	if h := w.groups[1]; len(h.latest.Members.Voters) >= 3 {
		h.settle().node.crash()
		h.settle()
		w.reached["election after sleep"]++
	}
}

// anyMachine runs do on some running replica, most often on one that thinks it leads.
func (w *world) anyMachine(do func(*testMachine)) {
	machines := pick(w, w.groups).machines()
	leaders := slices.DeleteFunc(slices.Clone(machines), func(m *testMachine) bool { return !m.group.leads() })
	if len(leaders) > 0 && w.chance(0.7) {
		machines = leaders
	}
	if len(machines) > 0 {
		do(pick(w, machines))
	}
}

func (w *world) proposeSome() {
	w.anyMachine(func(m *testMachine) {
		for range 1 + w.rand.IntN(3) {
			_, err := m.propose(fmt.Appendf(nil, "%x", w.rand.Uint64()))
			m.must((err == nil) == (m.group.leads() && !m.group.Status().Transferring), fmt.Sprint("Propose returned ", err))
		}
	})
}

// proposeLarge often lets only the first fragment out, and then cuts the leader's power.
func (w *world) proposeLarge() {
	leader := pick(w, w.groups).leader()
	if leader == nil || len(leader.state.Members.Voters) < 3 {
		if w.rough {
			w.sim.After(heartbeat, w.proposeLarge)
		}
		return
	}
	data := make([]byte, 1<<20+1+w.rand.IntN(1<<20))
	for i := 0; i < len(data); i += 4096 {
		data[i] = byte(w.rand.Uint32())
	}
	if _, err := leader.propose(data); err != nil || w.chance(0.5) {
		return
	}
	reached := map[raftimpl.NodeID]bool{}
	w.tap = func(from, to raftimpl.NodeID, _ channel.ID, payload []byte) bool {
		if from != leader.id.Node {
			return false
		}
		blocked := reached[to]
		reached[to] = blocked || len(payload) > 1<<20
		return blocked
	}
	w.sim.After(heartbeat, func() {
		w.tap = nil
		w.powerCycle(leader.node)
	})
}

func (w *world) readSome() { w.anyMachine((*testMachine).read) }

func (w *world) changeMembers() {
	w.anyMachine(func(m *testMachine) {
		how := pick(w, []byte{makeVoter, makeVoter, makeVoter, makeLearner, remove})
		_, _ = m.change(how, pick(w, w.nodes).id) // a refusal is as good as any outcome
	})
}

func (w *world) handOver() {
	w.anyMachine(func(m *testMachine) {
		m.group.TransferLeadership(raftimpl.NodeID(w.rand.IntN(len(w.nodes) + 1)))
		if term := m.group.Status().Term; m.group.Status().Transferring {
			w.sim.After(electionTimeout/2, func() {
				if successor, ok := m.history.leaders[term+1]; ok && successor != m.id {
					w.reached["handover"]++
				}
			})
		}
	})
}

func (w *world) nudge() {
	if machines := pick(w, w.groups).machines(); len(machines) > 0 {
		pick(w, []func(*Group){(*Group).Campaign, (*Group).Wake})(pick(w, machines).group)
	}
}

func (w *world) prove() {
	h := pick(w, w.groups)
	for _, m := range h.machines() {
		before := m.group.replica.Stored().State.Commit
		if m.group.ProveCommit(h.latest.Position); m.group.replica.Stored().State.Commit > before {
			w.reached["proof of commit"]++
		}
	}
}
