// Command bench measures etcd and HMETCD in turn, in one run, with their default settings.
// "bench regions" measures what thousands of regions cost HMETCD, and "bench failover" what the
// loss of a leader costs the clients of each.
package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/hmetcd/hmetcd/integration/harness"
)

type settings struct {
	workloads   []string
	members     []int
	clients     []int
	connections int
	rounds      int
	duration    time.Duration
	warmUp      time.Duration
	keys        int
	valueBytes  int
}

// row is one comparison.
type row struct {
	workload string
	members  int
	clients  int
}

func main() {
	var work func(harness.T)
	switch command := append(os.Args, "")[1]; command {
	case "regions":
		s := parseRegionFlags()
		work = func(t harness.T) { measureRegions(t, s) }
	case "failover":
		rounds := parseFailoverFlags()
		work = func(t harness.T) { measureFailover(t, rounds) }
	default:
		s := parseFlags()
		work = func(t harness.T) { compareAll(t, s) }
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ok := within(ctx, func(t harness.T) {
		t.Cleanup(harness.RemoveBuild)
		work(t)
	})
	stop()
	if !ok {
		os.Exit(1)
	}
}

func parseFlags() settings {
	var s settings
	known := slices.Sorted(maps.Keys(workloads))
	pflag.StringSliceVar(&s.workloads, "workloads", []string{"put", "get"}, fmt.Sprint("workloads to run, of ", known))
	pflag.IntSliceVar(&s.members, "members", []int{1, 3}, "cluster sizes")
	pflag.IntSliceVar(&s.clients, "clients", []int{256}, "numbers of clients, each with one request in flight")
	pflag.IntVar(&s.connections, "connections", 4, "connections in all, spread over the members")
	pflag.IntVar(&s.rounds, "rounds", 3, "measurements of each server for each row")
	pflag.DurationVar(&s.duration, "duration", 10*time.Second, "length of a measurement")
	pflag.DurationVar(&s.warmUp, "warm-up", 2*time.Second, "load before each measurement")
	pflag.IntVar(&s.keys, "keys", 100_000, "keys preloaded for reads")
	pflag.IntVar(&s.valueBytes, "value-bytes", 256, "size of a value")
	pflag.Parse()

	counts := slices.Concat(s.members, s.clients, []int{s.connections, s.rounds, s.keys, s.valueBytes})
	unknown := slices.ContainsFunc(s.workloads, func(name string) bool { return !slices.Contains(known, name) })
	if slices.Min(counts) < 1 || s.duration <= 0 || unknown || pflag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "bench takes only flags: counts and the duration must be positive, and workloads among %v\n", known)
		os.Exit(2)
	}
	return s
}

func compareAll(t harness.T, s settings) {
	var summary []comparison
	printMeasurementHeading(s)
	for _, members := range s.members {
		for _, workload := range s.workloads {
			for _, clients := range s.clients {
				summary = append(summary, compare(t, s, row{workload, members, clients}))
			}
		}
	}
	printSummary(summary)
}

// compare gives each measurement a new cluster, and swaps who goes first each round, so that
// drift in the machine favours neither server.
func compare(t harness.T, s settings, r row) comparison {
	c := comparison{row: r}
	servers := []struct {
		name    string
		program harness.Program
		results *[]result
	}{
		{"etcd", harness.Etcd(t), &c.etcd},
		{"hmetcd", harness.Subject(t), &c.hmetcd},
	}
	for round := range s.rounds {
		for _, server := range servers {
			var measured result
			if !within(t.Context(), func(t harness.T) { measured = measure(t, s, r, server.program) }) {
				t.Fatalf("could not measure %s", server.name)
			}
			*server.results = append(*server.results, measured)
			printMeasurement(r, round, server.name, measured)
		}
		slices.Reverse(servers)
	}
	return c
}
