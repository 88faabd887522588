package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// probePause is short against a merge, so that no pause falls between two requests.
const probePause = time.Millisecond

// splitFlush lets the flush that follows a split pass. A merge would wait for it, and it takes
// all the cores of a small machine, so its cost would be counted as the merge's.
const splitFlush = 750 * time.Millisecond

type operation func(ctx context.Context, m *harness.Member, key []byte) error

func put(ctx context.Context, m *harness.Member, key []byte) error {
	_, err := m.Put(ctx, &pb.PutRequest{Key: key})
	return err
}

func get(ctx context.Context, m *harness.Member, key []byte) error {
	_, err := m.Range(ctx, &pb.RangeRequest{Key: key})
	return err
}

// probe operates through each member in turn, at least once, until stop, which returns the latencies.
func probe(t harness.T, c *harness.Cluster, key func(turn int) []byte, operate operation, gap time.Duration) (stop func() []time.Duration) {
	var stopped atomic.Bool
	var latencies []time.Duration
	done := make(chan error, 1)
	go func() {
		var err error
		for turn := 0; err == nil && (turn == 0 || !stopped.Load()); turn++ {
			ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
			sent := time.Now()
			err = operate(ctx, c.Member(turn), key(turn))
			latencies = append(latencies, time.Since(sent))
			cancel()
			time.Sleep(gap)
		}
		done <- err
	}()
	return func() []time.Duration {
		stopped.Store(true)
		harness.Check(t, "measuring latency", <-done)
		return latencies
	}
}

// measureMergePauses splits a piece off a region and merges it back, with clients on both sides
// of the boundary for just as long as the merge command runs. Random keys would seldom be in a
// region at the moment that it merges, and would hide a pause.
func measureMergePauses(t harness.T, c *harness.Cluster, s regionSettings) {
	var puts, gets, worst []time.Duration
	for i := range s.merges {
		stored := key(uint64(i * s.regions / s.merges))
		keys := [][]byte{fmt.Appendf(nil, "%s/a", stored), fmt.Appendf(nil, "%s/b", stored)}
		c.Run("region", "split", string(keys[1]))
		flushed := time.After(splitFlush)
		regions := c.Regions()
		<-flushed
		target, source := harness.Owner(regions, string(keys[0])), harness.Owner(regions, string(keys[1]))
		if source.ID == target.ID {
			continue
		}

		either := func(turn int) []byte { return keys[turn%2] }
		stopPuts, stopGets := probe(t, c, either, put, probePause), probe(t, c, either, get, probePause)
		_, err := c.Try("region", "merge", fmt.Sprint(source.ID), fmt.Sprint(target.ID))
		thesePuts, theseGets := stopPuts(), stopGets()
		// A second after the split, the server merges the piece by itself.
		if err != nil && strings.Contains(err.Error(), "there is no region") {
			continue
		}
		harness.Check(t, "merging", err)
		puts, gets = append(puts, thesePuts...), append(gets, theseGets...)
		worst = append(worst, max(slices.Max(thesePuts), slices.Max(theseGets)))
	}
	if len(worst) == 0 {
		t.Fatalf("the server merged every piece before it could be measured")
	}
	fmt.Printf("\nLatency on the keys of two regions while they merge, over %d merges.\n\n", len(worst))
	printLatencyHeading()
	printLatencies("puts", puts)
	printLatencies("gets", gets)
	printLatencies("the worst of each merge", worst)
}

func printLatencyHeading() {
	fmt.Printf("%-26s  %7s  %7s  %7s  %8s\n", "", "count", "p50 ms", "p99 ms", "worst ms")
}

func printLatencies(what string, latencies []time.Duration) {
	slices.Sort(latencies)
	n := len(latencies)
	fmt.Printf("%-26s  %7d  %7.2f  %7.2f  %8.2f\n", what, n,
		in(time.Millisecond, latencies[n/2]), in(time.Millisecond, latencies[n*99/100]), in(time.Millisecond, latencies[n-1]))
}
