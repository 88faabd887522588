package robustness

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// fault takes one member out of service for a while.
type fault struct {
	name       string
	onLeader   bool
	begin, end func(*harness.Member)
}

var faults = []fault{
	{"kill the leader", true, (*harness.Member).Kill, (*harness.Member).Start},
	{"kill a follower", false, (*harness.Member).Kill, (*harness.Member).Start},
	{"pause the leader", true, (*harness.Member).Pause, (*harness.Member).Resume},
	{"pause a follower", false, (*harness.Member).Pause, (*harness.Member).Resume},
}

// inject returns once the member serves again. The member stays out at least until the others
// agree on a leader, so a fault of the leader always causes an election.
func (f fault) inject(t *testing.T, cluster *harness.Cluster, random *rand.Rand) {
	victim := cluster.Leader()
	if !f.onLeader {
		followers := cluster.Except(victim)
		victim = followers[random.IntN(len(followers))]
	}
	outage := electionTimeout + time.Duration(random.Int64N(int64(3*electionTimeout)))
	t.Logf("%s %s, %s, for %v", time.Now().UTC().Format("15:04:05.000"), f.name, victim.Name, outage.Round(time.Millisecond))
	f.begin(victim)
	time.Sleep(outage)
	cluster.Leader()
	f.end(victim)
	victim.AwaitReady()
}
