package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	failoverWriters = 16
	// writeDeadline is longer than the 7 s after which etcd gives a write up.
	writeDeadline = 10 * time.Second
	calm          = time.Second
)

// leaderFault takes a leader away, and brings it back.
type leaderFault struct {
	name         string
	strike, heal func(*harness.Member)
}

var leaderFaults = []leaderFault{
	{"kill -9", (*harness.Member).Kill, (*harness.Member).Restart},
	{"freeze", (*harness.Member).Pause, func(m *harness.Member) { m.Resume(); m.AwaitReady() }},
}

func parseFailoverFlags() (rounds int) {
	flags := pflag.NewFlagSet("bench failover", pflag.ExitOnError)
	flags.IntVar(&rounds, "rounds", 10, "leaders to lose, for each server and kind of fault")
	if _ = flags.Parse(os.Args[2:]); rounds < 1 || flags.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "bench failover takes only --rounds, which must be positive")
		os.Exit(2)
	}
	return rounds
}

func measureFailover(t harness.T, rounds int) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "fault\tserver\tfailed writes\tlongest wait, median\tlongest wait, worst")
	for _, fault := range leaderFaults {
		for i, program := range []harness.Program{harness.Etcd(t), harness.Subject(t)} {
			c := harness.Start(t, program, 3)
			var failed int64
			var waits []time.Duration
			for range rounds {
				n, wait := loseLeader(t, c, fault)
				failed, waits = failed+n, append(waits, wait.Round(time.Millisecond))
			}
			c.KillAll()
			slices.Sort(waits)
			_, _ = fmt.Fprintf(table, "%s\t%s\t%d\t%v\t%v\n", fault.name, []string{"etcd", "hmetcd"}[i], failed, waits[rounds/2], waits[rounds-1])
		}
	}
	harness.Check(t, "printing", table.Flush())
}

// loseLeader writes through the followers until each writer has begun and finished a write after the fault.
func loseLeader(t harness.T, c *harness.Cluster, fault leaderFault) (failures int64, longest time.Duration) {
	leader := c.Leader()
	survivors := c.Except(leader)
	var struck atomic.Bool
	var failed atomic.Int64
	var writing sync.WaitGroup
	waits := make([]time.Duration, failoverWriters)
	for w := range failoverWriters {
		writing.Go(func() {
			for done := false; !done && t.Context().Err() == nil; {
				ctx, cancel := context.WithTimeout(t.Context(), writeDeadline)
				after, sent := struck.Load(), time.Now()
				err := put(ctx, survivors[w%len(survivors)], fmt.Append(nil, "key/", w))
				cancel()
				if waits[w], done = max(waits[w], time.Since(sent)), after && err == nil; err != nil {
					failed.Add(1)
				}
			}
		})
	}
	time.Sleep(calm)
	fault.strike(leader)
	struck.Store(true)
	writing.Wait()
	fault.heal(leader)
	return failed.Load(), slices.Max(waits)
}
