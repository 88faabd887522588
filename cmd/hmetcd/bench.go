package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/hmetcd/hmetcd/cmd/hmetcd/internal/bench"
	"github.com/hmetcd/hmetcd/internal/compat/certs"
	"github.com/hmetcd/hmetcd/internal/display"
)

const (
	maxBenchClients    = 100_000
	maxBenchValueBytes = 64 << 20
)

func benchCommand() *cobra.Command {
	rows := [][]string{{"WORKLOAD", "CLIENTS", "KEYS", "VALUE", "WHAT"}}
	for _, w := range bench.Workloads() {
		rows = append(rows, []string{w.Name, fmt.Sprint(w.Clients), fmt.Sprint(w.Keys), humanize.IBytes(uint64(w.ValueBytes)), w.About})
	}
	cmd := &cobra.Command{
		Use:   "bench [WORKLOAD...]",
		Short: "Measure a cluster, etcd's or ours",
		Long: "Measure a cluster, etcd's or ours. It removes the keys that it writes; their history stays until a compaction.\n" +
			"With no workload it runs put and get, and with \"all\" each of these:\n\n" + table(rows),
	}
	var s bench.Settings
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.DurationVar(&s.Duration, "duration", 10*time.Second, "length of each measurement")
	flags.DurationVar(&s.WarmUp, "warm-up", 2*time.Second, "load before each measurement")
	flags.IntVar(&s.Connections, "connections", 4, "connections that the clients share, dealt to the endpoints in turn")
	flags.IntVar(&s.Clients, "clients", 0, "clients, each with one request in flight (default the workload's)")
	flags.IntVar(&s.Keys, "keys", 0, "keys to choose among (default the workload's)")
	flags.IntVar(&s.ValueBytes, "value-bytes", 0, "size of a value that is not a pod (default the workload's)")
	flags.StringVar(&s.Prefix, "prefix", "/hmetcd-bench/", "what every key starts with, before a random part")
	readTarget := addTargetFlags(cmd)
	readFormat := addFormatFlag(cmd, "table")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		to, err := readTarget()
		show, formatErr := readFormat()
		if err := cmp.Or(err, formatErr); err != nil {
			return err
		}
		workloads, err := chooseWorkloads(names)
		if err := cmp.Or(err, checkBench(s)); err != nil {
			return usagef(cmd, "%v", err)
		}
		results, err := runBench(untilSignal(), to, workloads, s)
		if len(results) > 0 {
			err = cmp.Or(err, show(result{benchTable(results), results}))
		}
		return err
	}
	return cmd
}

func chooseWorkloads(names []string) (chosen []bench.Workload, err error) {
	if len(names) == 0 {
		names = []string{"put", "get"}
	}
	for _, name := range names {
		found := slices.DeleteFunc(bench.Workloads(), func(w bench.Workload) bool {
			return !strings.EqualFold(name, w.Name) && !strings.EqualFold(name, "all")
		})
		if len(found) == 0 {
			return nil, fmt.Errorf("unknown workload %q", name)
		}
		chosen = append(chosen, found...)
	}
	return chosen, nil
}

func checkBench(s bench.Settings) error {
	switch {
	case s.Duration <= 0 || s.WarmUp < 0:
		return errors.New("--duration must be positive, and --warm-up not negative")
	case s.Connections < 1 || s.Clients < 0 || max(s.Connections, s.Clients) > maxBenchClients:
		return fmt.Errorf("--connections and --clients must be from 1 to %d", maxBenchClients)
	case s.Keys < 0:
		return errors.New("--keys must be positive")
	case s.ValueBytes < 0 || s.ValueBytes > maxBenchValueBytes:
		return fmt.Errorf("--value-bytes must be from 1 to %d", maxBenchValueBytes)
	}
	return nil
}

// runBench runs the workloads in turn. If one fails, it returns the results so far with the error.
func runBench(ctx context.Context, to target, workloads []bench.Workload, s bench.Settings) (results []bench.Result, err error) {
	cluster := bench.Target{Endpoints: to.endpoints, DialTimeout: to.timeout}
	cluster.Username, cluster.Password = to.as.Login()
	if cluster.TLS, err = certs.ForCommand(to.as); err != nil {
		return nil, err
	}
	// Fewer collections save the clients CPU, which leaves more of a shared machine to the servers that
	// are being measured.
	defer paceCollector()()
	bars := progress{out: os.Stderr}
	defer bars.stop()
	s.Progress = bars.show
	for _, w := range workloads {
		measured, err := bench.Run(ctx, cluster, w, s)
		if err != nil {
			return results, fmt.Errorf("%s: %w", w.Name, err)
		}
		results = append(results, measured)
	}
	return results, nil
}

func benchTable(results []bench.Result) string {
	rows := [][]string{{"WORKLOAD", "CLIENTS", "PER SECOND", "P50", "P99", "EVENTS PER SECOND", "SERVER CPU EACH", "SERVER HEAP"}}
	for _, r := range results {
		events := display.None
		cpu := display.None
		heap := display.None
		if r.EventsPerSecond > 0 {
			events = fmt.Sprintf("%.0f", r.EventsPerSecond)
		}
		if r.HeapBytes > 0 {
			cpu = fmt.Sprintf("%.0f µs", r.CPUMicros)
			heap = humanize.IBytes(uint64(r.HeapBytes))
		}
		rows = append(rows, []string{
			r.Workload, fmt.Sprint(r.Clients), fmt.Sprintf("%.0f", r.PerSecond),
			fmt.Sprintf("%.2f ms", r.P50Millis), fmt.Sprintf("%.2f ms", r.P99Millis), events, cpu, heap,
		})
	}
	return table(rows)
}
