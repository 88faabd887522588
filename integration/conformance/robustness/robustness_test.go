// Package robustness runs the traffic of etcd's robustness tests against three members under faults,
// and has etcd's validation judge what the clients saw. docs/conformance.md describes it.
package robustness

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"go.etcd.io/etcd/tests/v3/robustness/traffic"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func TestMain(m *testing.M) {
	// With etcd's 200 ms, a busy machine could time out every request.
	traffic.RequestTimeout = time.Second
	harness.Main(m)
}

// scenario is one of etcd's kinds of traffic, with its clients and their highest rate.
type scenario struct {
	name    string
	traffic traffic.Traffic
	profile traffic.KeyValue
}

var scenarios = []scenario{
	{"EtcdPut", traffic.EtcdPut, traffic.KeyValueHigh},
	{"EtcdPutDeleteLease", traffic.EtcdPutDeleteLease, traffic.KeyValueMedium},
	{"Kubernetes", traffic.Kubernetes, traffic.KeyValueHigh},
	{"KubernetesCreateDelete", traffic.KubernetesCreateDelete, traffic.KeyValueMedium},
}

// TestRobustness plays a round of each scenario, and repeats that until HMETCD_DURATION has passed.
func TestRobustness(t *testing.T) {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("HMETCD_SEED"), fmt.Sprint(rand.Uint32())), 10, 64)
	harness.Check(t, "reading HMETCD_SEED", err)
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("HMETCD_DURATION"), "0"))
	harness.Check(t, "reading HMETCD_DURATION", err)

	for end := time.Now().Add(duration); ; seed++ {
		for i, s := range scenarios {
			passed := t.Run(s.name, func(t *testing.T) {
				t.Logf("HMETCD_SEED=%d draws this round's faults", seed)
				playRound(t, s, rand.New(rand.NewPCG(seed, uint64(i))))
			})
			if !passed {
				return
			}
		}
		if time.Now().After(end) {
			return
		}
	}
}
