package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	scaleClients = 256
	hotKeys      = 10_000
	pageKeys     = 500
	pages        = 200
	// replacedKeys is the garbage of a small compaction.
	replacedKeys = 1000
)

type scaleSettings struct {
	sizes              []int
	joinAt, valueBytes int
	duration           time.Duration
}

func parseScaleFlags() (s scaleSettings) {
	pflag.IntSliceVar(&s.sizes, "keys", []int{100_000, 1_000_000, 10_000_000}, "sizes to measure at, ascending")
	pflag.IntVar(&s.joinAt, "join-at", 1_000_000, "the size at which a new member catches up")
	pflag.IntVar(&s.valueBytes, "value-bytes", 2000, "size of each value")
	pflag.DurationVar(&s.duration, "duration", 10*time.Second, "time over which a rate is measured")
	pflag.Parse()
	requireFlags(len(s.sizes) > 0 && slices.IsSorted(s.sizes) && s.sizes[0] >= pages*pageKeys && s.valueBytes >= 0 && s.duration > 0,
		fmt.Sprint("which must be positive, with --keys ascending from at least ", pages*pageKeys))
	return s
}

// grownMember is a cluster of one that holds the keys numbered below keys.
type grownMember struct {
	*harness.Member
	scaleSettings
	t    harness.T
	keys int
}

func measureScale(t harness.T, s scaleSettings) {
	checkRoom(t, s)
	c := harness.Configure(t, harness.Subject(t), 1)
	m := &grownMember{Member: c.Members[0], scaleSettings: s, t: t}
	m.Env = []string{"GODEBUG=gctrace=1"}
	c.StartAll()
	pause(t, s.duration)
	fmt.Printf("%d CPUs. An idle, empty member is %d MiB resident.\n", runtime.NumCPU(), statOf(t, m.Member).ResidentMemory()>>20)
	for _, keys := range s.sizes {
		fmt.Printf("\n%d keys of %d bytes\n", keys, s.valueBytes)
		m.grow(keys)
		m.measurePages()
		m.measureRates()
		// The restart follows the puts at once, so that the logs have something to replay.
		measureRestart(t, c, []byte("restarted"))
		m.measureCompaction()
		m.reportHeap()
		if keys == s.joinAt {
			measureCatchUp(t, c, keys)
		}
	}
}

func (m *grownMember) grow(keys int) {
	began := time.Now()
	refused := preloadFrom(m.t, m.Member, m.keys, keys, m.valueBytes)
	loading := time.Since(began)
	// The compactions that the load has left behind would be charged to the next figures.
	awaitRest(m.t, m.Member)
	fmt.Printf("  loading: %.0f MB/s with %d requests refused, and at rest %.0f s later\n",
		float64((keys-m.keys)*m.valueBytes)/1e6/loading.Seconds(), refused, (time.Since(began) - loading - restTime).Seconds())
	m.keys = keys
}

// measurePages lists as Kubernetes does. The first page finds no count cached.
func (m *grownMember) measurePages() {
	var millis []float64
	for page := range pages {
		first, sent := page*pageKeys, time.Now()
		got, err := m.Range(harness.Context(m.t), &pb.RangeRequest{Key: key(uint64(first)), RangeEnd: key(uint64(m.keys)), Limit: pageKeys})
		harness.Check(m.t, "reading a page", err)
		if millis = append(millis, in(time.Millisecond, time.Since(sent))); got.Count != int64(m.keys-first) || len(got.Kvs) != pageKeys {
			m.t.Fatalf("the page from key %d has %d keys and a count of %d", first, len(got.Kvs), got.Count)
		}
	}
	fmt.Printf("  a page with its count: %.1f ms, and the first %.0f ms\n", median(millis), millis[0])
}

func (m *grownMember) replaceAny(ctx context.Context) error {
	_, err := m.Put(ctx, &pb.PutRequest{Key: key(rand.Uint64N(uint64(m.keys))), Value: randomValue(m.valueBytes)})
	return err
}

func (m *grownMember) measureRates() {
	m.measureRate("gets of a hot set", func(ctx context.Context) error {
		return get(ctx, m.Member, key(rand.Uint64N(hotKeys)*uint64(m.keys/hotKeys)))
	})
	m.measureRate("puts of any key", m.replaceAny)
}

func (m *grownMember) measureRate(what string, operate func(context.Context) error) {
	var refused atomic.Int64
	began := time.Now()
	sent := together(m.t, scaleClients, func(ctx context.Context, _ int) (bool, error) {
		more, err := time.Since(began) < m.duration, operate(ctx)
		if errors.Is(err, rpctypes.ErrGRPCRequestTooManyRequests) {
			refused.Add(1)
			return more, nil
		}
		return more, err
	})
	fmt.Printf("  %s: %.0f a second, and %d refused\n", what, float64(sent-refused.Load())/time.Since(began).Seconds(), refused.Load())
}

// measureCompaction first compacts away what the puts have replaced.
func (m *grownMember) measureCompaction() {
	first := compactAll(m.t, m.Member)
	together(m.t, scaleClients, func(ctx context.Context, n int) (bool, error) { return n < replacedKeys, m.replaceAny(ctx) })
	fmt.Printf("  a small compaction: %.2f s, and the first after the restart %.2f s\n", compactAll(m.t, m.Member).Seconds(), first.Seconds())
}

func (m *grownMember) reportHeap() {
	live := liveSizes(m.Member)
	if len(live) == 0 {
		m.t.Fatalf("the member has logged no collection")
	}
	fmt.Printf("  live heap: %d MiB now, %d at most; with garbage, %d at most\n", live[len(live)-1], slices.Max(live), largestHeap(m.Member))
}

// measureCatchUp adds a learner, and removes it once it has every region.
func measureCatchUp(t harness.T, c *harness.Cluster, keys int) {
	first, learner := c.Members[0], c.ConfigureJoiner("learner")
	anyKey := func(turn int) []byte { return key(uint64(turn * 7919 % keys)) }
	stop := probe(t, &harness.Cluster{Members: c.Members}, anyKey, put, 5*time.Millisecond)
	began := time.Now()
	added, err := first.MemberAdd(harness.Context(t), &pb.MemberAddRequest{PeerURLs: []string{learner.PeerURL()}, IsLearner: true})
	harness.Check(t, "adding a learner", err)
	c.StartJoiner(learner)
	until(t, "the learner to catch up", func() bool { return learner.Logged("ready to serve client requests") > 0 })
	elapsed, bytes := time.Since(began), int64(0)
	for _, r := range c.Regions() {
		bytes += r.Bytes
	}
	fmt.Printf("  a new member catches up: %.0f MB/s\n\n", float64(bytes)/1e6/elapsed.Seconds())
	printLatencyHeading()
	printLatencies("puts meanwhile", stop())

	learner.Kill()
	c.Drop(learner)
	_, err = first.MemberRemove(harness.Context(t), &pb.MemberRemoveRequest{ID: added.Member.ID})
	harness.Check(t, "removing the learner", err)
}
