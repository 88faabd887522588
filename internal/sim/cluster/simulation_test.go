package cluster

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

const (
	defaultSeeds = 30
	stormLength  = 20 * time.Second
	// prelude outlasts the time for which one leader keeps compacted versions, so that safe points move.
	prelude = 100 * time.Second
)

// mustTrace and mustReach list what a run of defaultSeeds or more has to meet for its passing to mean anything.
var (
	mustTrace = []trace.Kind{
		trace.RegionSplit, trace.MergeCompleted, trace.MergeRolledBack, trace.MergeResumed, trace.ReplicaAwaitsSource,
		trace.RegionMoved, trace.ReplicaRemoved, trace.StoreRemoved,
		trace.SnapshotRefused, trace.SnapshotInstalled, trace.SnapshotReplacedReplica, trace.JournalSnapshotInstalled,
		trace.JournalCheckpointed, trace.ReplicaConverted, trace.LeaderChanged, trace.ReplicaDamaged, trace.ValueMended, trace.StoreScrubbed,
		trace.NodePausing, trace.ShortageAlarmRaised, trace.ShortageAlarmCleared,
	}
	mustReach = []string{
		"answer to *etcdserverpb.PutRequest", "answer to *etcdserverpb.DeleteRangeRequest", "answer to *etcdserverpb.TxnRequest",
		"answer to *etcdserverpb.LeaseRevokeRequest", "answer to *etcdserverpb.MemberRemoveRequest", "read in a Txn",
		"retry answered from the deduplication table", "linearizable read", "read of the past", "read put off", "event replayed",
		"member added, learner: true", "member added, learner: false", "learner promoted", "member removed", "removed member stopped",
		"store added", "reseed", "lease expired", "compaction", "safe point moved",
		"power cut", "power cut everywhere", "power cut within a job", "isolation", "partition", "one-way partition",
		"one group's messages lost", "stale message", "slow disk", "frozen process", "handover",
		"clock set", "write refused for space", "value compressed",
	}
)

func numberFromEnv(t *testing.T, name string, otherwise uint64) uint64 {
	if os.Getenv(name) == "" {
		return otherwise
	}
	n, err := strconv.ParseUint(os.Getenv(name), 10, 64)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return n
}

func TestSimulation(t *testing.T) {
	first, count := numberFromEnv(t, "HMETCD_SEED", 1), uint64(defaultSeeds)
	if os.Getenv("HMETCD_SEED") != "" {
		count = 1
	}
	count = numberFromEnv(t, "HMETCD_SEEDS", count)
	reached := map[string]int{}
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Logf("replay with: HMETCD_SEED=%d HMETCD_TRACE=1 go test ./internal/sim/cluster -run 'TestSimulation$'", seed)
				}
			}()
			w := simulate(t, seed)
			t.Logf("digest of all traffic: %016x", w.digest)
			for what, n := range w.reached {
				reached[what] += n
			}
			for kind, n := range w.traced {
				reached[kind.String()] += n
			}
		})
	}
	wanted := slices.Clone(mustReach)
	for _, step := range steps {
		wanted = append(wanted, faultAfter(step))
	}
	for _, kind := range mustTrace {
		wanted = append(wanted, kind.String())
	}
	for _, what := range wanted {
		if reached[what] == 0 && count >= defaultSeeds {
			t.Errorf("never reached: %s", what)
		}
	}
	for _, what := range slices.Sorted(maps.Keys(reached)) {
		t.Logf("%8d %s", reached[what], what)
	}
}

func TestSimulationRepeats(t *testing.T) {
	a, b, other := simulate(t, 2), simulate(t, 2), simulate(t, 3)
	if a.digest != b.digest || !maps.Equal(a.reached, b.reached) {
		t.Errorf("one seed gave two runs:\n%x %v\n%x %v", a.digest, a.reached, b.digest, b.reached)
	}
	if a.digest == other.digest {
		t.Error("two seeds gave one run")
	}
}

// activity is something that happens in a storm, every so often on average.
type activity struct {
	every time.Duration
	run   func(*world)
}

var (
	traffic = []activity{
		{100 * time.Millisecond, (*world).putSome}, {200 * time.Millisecond, (*world).txnSome},
		{2 * time.Second, (*world).deleteSome}, {400 * time.Millisecond, (*world).leaseSome},
		{2 * time.Second, (*world).compactSome}, {400 * time.Millisecond, (*world).retrySome},
		{60 * time.Millisecond, (*world).readSome}, {400 * time.Millisecond, (*world).watchSome},
		{500 * time.Millisecond, (*world).readSomeInTxn},
	}
	orders = []activity{
		{time.Second, (*world).splitSome}, {500 * time.Millisecond, (*world).mergeSome}, {time.Second, (*world).moveSome},
		{3 * time.Second, (*world).addSomeStore}, {6 * time.Second, (*world).drainSomeStore},
	}
	memberChanges = []activity{
		{2 * time.Second, (*world).addSomeMember}, {time.Second, (*world).promoteSome}, {3 * time.Second, (*world).removeSomeMember},
	}
	gentleFaults = []activity{
		{8 * time.Second, (*world).cutPowerGently}, {8 * time.Second, (*world).deafenSome}, {3 * time.Second, (*world).echo},
	}
	faults = []activity{
		{8 * time.Second, (*world).cutPower}, {30 * time.Second, (*world).cutSomePower}, {30 * time.Second, (*world).cutAllPower},
		{20 * time.Second, (*world).doomSome}, {10 * time.Second, (*world).partition}, {15 * time.Second, (*world).isolateLeader},
		{8 * time.Second, (*world).handOverJournal}, {5 * time.Second, (*world).changeWeather},
		{2 * time.Second, (*world).slowSome}, {10 * time.Second, (*world).freezeSome}, {15 * time.Second, (*world).shutSomeDown},
	}
)

func anyShape(r *rand.Rand) shape {
	splitBytes := pick[int64](r, 1500, 4000, 20000)
	return shape{
		members: pick(r, 1, 3, 3, 3, 5),
		placement: plan.Policy{
			SplitBytes: splitBytes, MergeBytes: pick(r, 0, splitBytes/8, splitBytes/3),
			MergeDelay: pick(r, 0, time.Second), MergeTimeout: pick(r, 20*time.Millisecond, simElection, 4*simElection, 4*simElection),
			Replicas: pick(r, 0, 0, 1, 2, 3, 3, 3), RebuildDelay: pick(r, time.Second, 4*time.Second),
		},
		checkpointEntries: pick(r, 10, 100), catchUpEntries: pick(r, 0, 3, 50), flushBytes: pick(r, 1<<10, 16<<10, 1<<30),
		quietFlush: pick(r, time.Second, 3*time.Second, 3*time.Second, 10*time.Minute),
	}
}

// simulate draws its own pace for each activity, and leaves some out, so that no fault always masks another.
func simulate(t *testing.T, seed uint64) *world {
	r := rand.New(rand.NewPCG(seed, 0))
	w := newWorld(t, r, anyShape(r))
	w.stormy = true
	for _, a := range traffic {
		w.repeat(a, pick(r, 1, 1, 4))
	}
	w.repeatSome(slices.Concat(orders, gentleFaults))
	odds := map[trace.Kind]float64{}
	for _, step := range steps {
		odds[step] = pick(r, 0, 0, 0, 0.02, 0.2)
	}
	// These are too rare to be left to luck.
	for _, step := range []trace.Kind{trace.ReplicaAwaitsSource, trace.MergeAbortDecided, trace.MergeCommitDecided} {
		odds[step] = pick(r, 0, 0.2, 0.5)
	}
	w.ambush = func(e event) {
		if w.chance(odds[e.kind]) {
			w.strike(e)
		}
	}
	if seed%8 == 0 {
		w.gentle = true
		w.pass(prelude)
		w.gentle = false
	}
	w.repeatSome(faults)
	if replicas := w.placement.Replicas; seed%3 != 2 && w.members >= 3 && (replicas == 0 || replicas >= 3) {
		w.doomed = map[raftimpl.NodeID]bool{}
		w.repeat(activity{500 * time.Millisecond, (*world).rotSomeValue}, pick(r, 1, 4))
		if seed%3 == 0 {
			w.repeat(activity{2 * time.Second, (*world).rotSome}, 1)
		}
	}
	if seed%5 < 2 {
		w.repeat(activity{2 * time.Second, (*world).fillSome}, pick(r, 1, 2))
		w.repeat(activity{4 * time.Second, (*world).setSomeClock}, 1)
	}
	if seed%4 == 1 {
		w.repeat(activity{4 * time.Second, (*world).passForFormat1}, 1)
	}
	if seed%2 == 1 {
		for _, a := range memberChanges {
			w.repeat(a, pick(r, 1, 1, 2, 10))
		}
	}
	w.pass(stormLength)
	w.settle()
	return w
}

func (w *world) repeatSome(activities []activity) {
	for _, a := range activities {
		if w.chance(0.6) {
			w.repeat(a, pick(w.rand, 1, 2))
		}
	}
}

func (w *world) repeat(a activity, slower int) {
	w.sim.After(w.within(2*time.Duration(slower)*a.every), func() {
		if w.stormy {
			a.run(w)
			w.repeat(a, slower)
		}
	})
}
