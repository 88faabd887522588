package main

import (
	"fmt"
	"runtime"
	"slices"
	"time"
)

// comparison holds a row's results, one for each server in each round.
type comparison struct {
	row
	etcd, hmetcd []result
}

func printMeasurementHeading() {
	fmt.Printf("%d CPUs\n\n", runtime.NumCPU())
	fmt.Println("workload      members  round  server      ops/s    p50 ms    p99 ms  CPU us/op  heap MiB   events/s")
}

func printMeasurement(r row, round int, server string, m result) {
	fmt.Printf("%-12s  %7d  %5d  %-6s  %9.0f  %8.2f  %8.2f  %9.1f  %8.0f  %9.0f\n",
		r.workload, r.members, round+1, server, m.PerSecond, m.P50, m.P99, m.CPU, m.Heap/(1<<20), m.Events)
}

func printSummary(comparisons []comparison) {
	fmt.Println("\nMedians over the rounds, as etcd / hmetcd. A round's ratio is hmetcd's rate over etcd's.")
	fmt.Println("\n| Workload | Members | Per second | Ratio (lowest–highest) | p99, ms | Server CPU for each, µs | Heap, MiB |\n|---|---|---|---|---|---|---|")
	for _, c := range comparisons {
		ratios := c.ratios()
		fmt.Printf("| `%s` | %d | %s | %.2f (%.2f–%.2f) | %s | %s | %s |\n", c.workload, c.members,
			c.medians(0, func(r result) float64 { return r.PerSecond }), median(ratios), slices.Min(ratios), slices.Max(ratios),
			c.medians(1, func(r result) float64 { return r.P99 }), c.medians(0, func(r result) float64 { return r.CPU }),
			c.medians(0, func(r result) float64 { return r.Heap / (1 << 20) }))
	}
	printEvents(comparisons)
}

// printEvents shows whether the watchers kept up. If the events are fewer than the writes that
// cause them, the writers' rate is one that the server could not hold for long.
func printEvents(comparisons []comparison) {
	heading := "\n| Workload | Members | Writes per second | Events per second |\n|---|---|---|---|\n"
	for _, c := range comparisons {
		if c.etcd[0].Events > 0 || c.hmetcd[0].Events > 0 {
			fmt.Printf("%s| `%s` | %d | %s | %s |\n", heading, c.workload, c.members,
				c.medians(0, func(r result) float64 { return r.PerSecond }), c.medians(0, func(r result) float64 { return r.Events }))
			heading = ""
		}
	}
}

func (c comparison) ratios() (ratios []float64) {
	for round := range c.etcd {
		ratios = append(ratios, c.hmetcd[round].PerSecond/c.etcd[round].PerSecond)
	}
	return ratios
}

func (c comparison) medians(decimals int, figure func(result) float64) string {
	var etcd, hmetcd []float64
	for round := range c.etcd {
		etcd, hmetcd = append(etcd, figure(c.etcd[round])), append(hmetcd, figure(c.hmetcd[round]))
	}
	return fmt.Sprintf("%.*f / %.*f", decimals, median(etcd), decimals, median(hmetcd))
}

func in(unit, d time.Duration) float64 { return float64(d) / float64(unit) }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
