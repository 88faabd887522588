package robustness

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"go.etcd.io/etcd/tests/v3/robustness/report"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	electionTimeout = 500 * time.Millisecond
	// revisionsAroundFault is how many revisions the traffic writes before a fault, and again after it.
	revisionsAroundFault = 50
	// maxFaults ends a round that never covers enough.
	maxFaults = 40
)

var (
	// A short log lets a member that was away need a snapshot. The last flag sends idle watchers progress notifications.
	memberFlags = []string{
		fmt.Sprint("--election-timeout=", electionTimeout.Milliseconds()), "--heartbeat-interval=50",
		"--snapshot-count=100", "--snapshot-catchup-entries=50", "--watch-progress-notify-interval=100ms",
	}
	// The traffic keeps about ten keys with values of a few bytes, which would not fill harness.TinyRegions.
	regionFlags = []string{"--region-split-bytes=512", "--region-merge-bytes=256", "--region-merge-delay=50ms", "--region-merge-timeout=700ms"}
)

// playRound starts a new cluster, because etcd's model begins with an empty store. It injects every
// fault once, goes on injecting them until the round has covered enough, and validates the result.
func playRound(t *testing.T, s scenario, random *rand.Rand) {
	subject, flags, want := harness.Subject(t), memberFlags, enough
	if subject.IsEtcd() {
		want.splits, want.merges = 0, 0
	} else {
		flags = slices.Concat(flags, regionFlags)
	}
	cluster := harness.Start(t, subject, 3, flags...)
	evidence := newEvidence(t, s)
	load := newLoad(t, s, cluster)
	observer := startObserver(t, cluster, load.newClientSet())
	gate := startCompactionGate(t, observer)
	reports := func() []report.ClientReport { return slices.Concat(load.reports, observer.stop()) }
	covered := func() coverage { return measure(load.reports, observer, cluster) }
	defer func() { evidence.keepUnlessValid(reports()) }()

	order := random.Perm(len(faults))
	for n := 0; n < len(faults) || !covered().reaches(want); n++ {
		if n == maxFaults {
			t.Fatalf("after %d faults the round has %v, and needs %v", n, covered(), want)
		}
		load.runDuring(gate, func() {
			observer.awaitMore(revisionsAroundFault)
			faults[order[n%len(order)]].inject(t, cluster, random)
			observer.awaitMore(revisionsAroundFault)
		})
	}
	observer.awaitEveryMember(load.writeLast())

	history, err := rebuildHistory(observer.stop(), load.reports)
	harness.Check(t, "rebuilding the history", err)
	t.Logf("%d revisions, %v", observer.revision(), covered())
	evidence.validate(reports(), history)
}
