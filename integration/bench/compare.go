package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// workloads are those of hmetcd bench.
var workloads = []string{
	"put-one", "put", "put-large", "get-one", "get", "txn", "update", "list", "put-watched", "put-replayed", "pods", "pod-list", "keys-only",
}

type settings struct {
	workloads []string
	members   []int
	rounds    int
	regions   int
	chart     string
	// load is passed on to hmetcd bench, and ours to our members.
	load, ours []string
}

// row is one comparison.
type row struct {
	workload string
	members  int
}

// result is what hmetcd bench prints.
type result struct {
	PerSecond float64 `json:"per_second"`
	P50       float64 `json:"p50_ms"`
	P99       float64 `json:"p99_ms"`
	Events    float64 `json:"events_per_second"`
	CPU       float64 `json:"server_cpu_us"`
	Heap      float64 `json:"server_heap_bytes"`
}

func parseFlags() (s settings) {
	pflag.StringSliceVar(&s.workloads, "workloads", workloads, "workloads to run")
	pflag.IntSliceVar(&s.members, "members", []int{1, 3}, "cluster sizes")
	pflag.IntVar(&s.rounds, "rounds", 3, "measurements of each server for each row")
	pflag.StringArrayVar(&s.ours, "server-flag", nil, "a flag for hmetcd's members, as --name=value")
	pflag.IntVar(&s.regions, "regions", 1, "regions that hmetcd spreads the keys of put, put-one, put-large and txn over")
	pflag.StringVar(&s.chart, "chart", "", "an SVG file to draw the ratios in")
	pflag.Parse()
	if s.load = pflag.Args(); s.rounds < 1 || s.regions < 1 || len(s.members) == 0 || slices.Min(s.members) < 1 {
		fmt.Fprintln(os.Stderr, "--rounds, --regions and --members must be positive")
		os.Exit(2)
	}
	return s
}

func compareAll(t harness.T, s settings) {
	var summary []comparison
	printMeasurementHeading()
	for _, members := range s.members {
		for _, workload := range s.workloads {
			summary = append(summary, compare(t, s, row{workload, members}))
		}
	}
	printSummary(summary)
	if s.chart != "" {
		harness.Check(t, "writing the chart", os.WriteFile(s.chart, chart(s, summary), 0o600))
	}
}

// compare gives each measurement a new cluster, and swaps who goes first each round, so that
// drift in the machine favours neither server.
func compare(t harness.T, s settings, r row) comparison {
	c := comparison{row: r}
	servers := []struct {
		name    string
		program harness.Program
		flags   []string
		regions int
		results *[]result
	}{
		// The quota costs etcd nothing, and the default would end the runs that write most.
		{"etcd", harness.Etcd(t), []string{"--quota-backend-bytes=" + fmt.Sprint(32<<30)}, 1, &c.etcd},
		{"hmetcd", harness.Subject(t), s.ours, s.regions, &c.hmetcd},
	}
	for round := range s.rounds {
		for _, server := range servers {
			var measured result
			if !within(t.Context(), func(t harness.T) {
				measured = measure(t, harness.Start(t, server.program, r.members, server.flags...), server.regions, append([]string{r.workload}, s.load...))
			}) {
				t.Fatalf("could not measure %s", server.name)
			}
			*server.results = append(*server.results, measured)
			printMeasurement(r, round, server.name, measured)
		}
		slices.Reverse(servers)
	}
	return c
}

func measure(t harness.T, c *harness.Cluster, regions int, args []string) result {
	// The leader comes first, so that it gets the same share of the connections in every round.
	leader := c.Leader()
	endpoints := []string{leader.ClientAddress}
	for _, m := range c.Except(leader) {
		endpoints = append(endpoints, m.ClientAddress)
	}
	process := harness.Spawn(t, harness.Subject(t).Command(slices.Concat([]string{"bench", "-w", "json", "--endpoints", strings.Join(endpoints, ",")}, args)...))
	if regions > 1 {
		divide(t, c, process, regions)
	}
	if process.WaitWithin(time.Hour) != 0 {
		t.Fatalf("hmetcd bench failed: %s", &process.Stderr)
	}
	var results []result
	harness.Check(t, "reading the results", json.Unmarshal([]byte(process.Stdout.String()), &results))
	return results[0]
}
