package main

import (
	"fmt"
	"runtime"
	"time"

	"github.com/spf13/pflag"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	// One value fits in a region and two do not, so there are as many regions as keys.
	regionSplitBytes = 16384
	regionValueBytes = 9000
	// A look at thousands of regions costs the members something, so looks are rare.
	lookInterval = time.Second
	// longestWait is for the regions to split or merge, or for the collector to run.
	longestWait = 15 * time.Minute
)

type regionSettings struct {
	regions, merges int
	quiet           time.Duration
}

func parseRegionFlags() regionSettings {
	var s regionSettings
	pflag.IntVar(&s.regions, "regions", 5000, "regions to grow to")
	pflag.IntVar(&s.merges, "merges", 200, "merges whose keys' latency is measured")
	pflag.DurationVar(&s.quiet, "quiet", 70*time.Second, "idle time over which CPU is measured, and before memory is")
	pflag.Parse()
	requireFlags(s.merges > 0 && s.regions >= max(s.merges, 3) && s.quiet > 0, "which must be positive, with --regions at least 3 and at least --merges")
	return s
}

func measureRegions(t harness.T, s regionSettings) {
	fmt.Printf("%d CPUs, 3 members, %d keys of %d bytes\n\n", runtime.NumCPU(), s.regions, regionValueBytes)
	few := startFilled(t, s.regions)
	began := time.Now()
	many := startFilled(t, s.regions, fmt.Sprint("--region-split-bytes=", regionSplitBytes), "--region-merge-delay=1s")
	until(t, "the regions to split", func() bool { return len(many.Regions()) >= s.regions })
	fmt.Printf("Grew to %d regions in %.1f s.\n", len(many.Regions()), time.Since(began).Seconds())

	measureIdle(t, many, few, s.quiet)
	few.KillAll()
	measureMergePauses(t, many, s)
	measureMergingBack(t, many, s)
}

func startFilled(t harness.T, keys int, flags ...string) *harness.Cluster {
	c := harness.Configure(t, harness.Subject(t), 3, flags...)
	for _, m := range c.Members {
		m.Env = []string{"GODEBUG=gctrace=1"}
	}
	c.StartAll()
	preload(t, c.Members[0], keys, regionValueBytes)
	return c
}

func until(t harness.T, what string, done func() bool) {
	for deadline := time.Now().Add(longestWait); !done(); pause(t, lookInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s after %v", what, longestWait)
		}
	}
}

func pause(t harness.T, d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.Context().Done():
		t.Fatalf("interrupted")
	}
}

func measureMergingBack(t harness.T, c *harness.Cluster, s regionSettings) {
	m, before, began := c.Members[0], c.Reshapes(), time.Now()
	_, err := m.DeleteRange(harness.Context(t), &pb.DeleteRangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
	harness.Check(t, "deleting", err)
	// A compaction keeps the deletions of its own revision.
	next, err := m.Put(harness.Context(t), &pb.PutRequest{Key: key(0)})
	harness.Check(t, "putting", err)
	_, err = m.Compact(harness.Context(t), &pb.CompactionRequest{Revision: next.Header.Revision})
	harness.Check(t, "compacting", err)

	// Puts would refill the regions.
	stop := probe(t, c, func(turn int) []byte { return key(uint64(turn * 7919 % s.regions)) }, get, 5*time.Millisecond)
	until(t, "the regions to merge", func() bool { return len(c.Regions()) <= 2 })
	elapsed, gets, after := time.Since(began), stop(), c.Reshapes()
	fmt.Printf("\nEmptied and compacted, they merged back to 2 or fewer in %.1f s: %d merges, %d rolled back.\n\n",
		elapsed.Seconds(), after.Merges-before.Merges, after.Rollbacks-before.Rollbacks)
	printLatencyHeading()
	printLatencies("gets of any key meanwhile", gets)
}
