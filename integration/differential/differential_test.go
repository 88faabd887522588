// Package differential sends the same seeded random requests to real etcd and to the server under
// test, and requires the same answers. Every allowance for a difference is in differences_test.go.
package differential

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	quickRequests = 5000
	// spareRequests may follow the count asked for, so that an unlucky seed does not fail a short
	// run for want of a rare outcome.
	spareRequests = 20000
	// leastReshapes is how many splits, and how many merges, a run with tiny regions must see.
	leastReshapes = 20
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestOneMember(t *testing.T) { compareWithEtcd(t, 1, 0) }

func TestThreeMembers(t *testing.T) { compareWithEtcd(t, 3, 0) }

func TestTinyRegions(t *testing.T) {
	if harness.Subject(t).IsEtcd() {
		t.Skip("etcd has no regions")
	}
	compareWithEtcd(t, 3, leastReshapes, harness.TinyRegions...)
}

// steps is the deck: each round takes every step as many times as its weight, in a new order.
var steps = []struct {
	weight int
	take   func(*run)
}{
	{230, (*run).stepPut},
	{200, (*run).stepRange},
	{40, (*run).stepRangeStream},
	{45, (*run).stepDelete},
	{230, (*run).stepTxn},
	{12, (*run).stepOverlappingTxn},
	{8, (*run).stepWideTxn},
	{6, (*run).stepCompact},
	{16, (*run).stepGrant},
	{8, (*run).stepRevoke},
	{10, (*run).stepKeepAlive},
	{12, (*run).stepTimeToLive},
	{4, (*run).stepListLeases},
	{2, (*run).stepShortLease},
	{30, (*run).stepCreateWatch},
	{4, (*run).stepCancelWatches},
	{1, (*run).stepWatchFromCompaction},
	{1, (*run).stepUnansweredProgress},
	{1, (*run).stepLargeValues},
	{2, (*run).stepOversized},
	{1, (*run).stepDeleteMany},
}

func compareWithEtcd(t *testing.T, members, reshapes int, flags ...string) {
	t.Parallel()
	seed := setting(t, "HMETCD_SEED", rand.Uint64N(1_000_000_000))
	requests := int(setting(t, "HMETCD_REQUESTS", quickRequests))
	t.Logf("replay with HMETCD_SEED=%d HMETCD_REQUESTS=%d", seed, requests)

	etcd := harness.Start(t, harness.Etcd(t), 1, "--unsafe-no-fsync=true", "--log-level=error")
	subject := harness.Start(t, harness.Subject(t), members, slices.Concat(flags, strings.Fields(os.Getenv("HMETCD_FLAGS")))...)
	r := newRun(t, seed, etcd, subject)

	var deck []func(*run)
	reshaped := reshapes == 0
	for r.requests < requests || r.requests < requests+spareRequests && (!reshaped || len(r.outcomes.missing()) > 0) {
		if len(deck) == 0 {
			deck = r.shuffledDeck()
			reshaped = reshaped || subject.Reshapes().Least() >= reshapes
		}
		deck[0](r)
		deck = deck[1:]
	}
	r.settleWatches()
	r.compareEverything()

	t.Logf("%d requests reached revision %d:\n%v", r.requests, r.revision, r.outcomes)
	seen := subject.Reshapes()
	t.Logf("the regions saw %+v", seen)
	if seen.Least() < reshapes {
		t.Errorf("want %d splits and %d merges", reshapes, reshapes)
	}
	if missing := r.outcomes.missing(); len(missing) > 0 {
		t.Errorf("outcomes that never occurred:\n%s", strings.Join(missing, "\n"))
	}
}

func (r *run) shuffledDeck() []func(*run) {
	var deck []func(*run)
	for _, step := range steps {
		for range step.weight {
			deck = append(deck, step.take)
		}
	}
	r.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}

func setting(t *testing.T, name string, otherwise uint64) uint64 {
	text := os.Getenv(name)
	if text == "" {
		return otherwise
	}
	value, err := strconv.ParseUint(text, 10, 64)
	harness.Check(t, fmt.Sprintf("reading %s", name), err)
	return value
}
