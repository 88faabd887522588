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

func printMeasurementHeading(s settings) {
	fmt.Printf("%d CPUs, %d connections, %d-byte values, %d preloaded keys, %v a measurement\n\n",
		runtime.NumCPU(), s.connections, s.valueBytes, s.keys, s.duration)
	fmt.Println("workload  members  clients  round  server      ops/s   p50 ms   p99 ms  CPU us/op")
}

func printMeasurement(r row, round int, server string, m result) {
	fmt.Printf("%-8s  %7d  %7d  %5d  %-6s  %9.0f  %7.2f  %7.2f  %9.1f\n", r.workload, r.members, r.clients, round+1, server,
		m.perSecond, in(time.Millisecond, m.p50), in(time.Millisecond, m.p99), in(time.Microsecond, m.cpu))
}

func printSummary(comparisons []comparison) {
	fmt.Println("\nMedians over the rounds. A round's ratio is hmetcd's rate over etcd's.")
	fmt.Println("\nworkload  members  clients  etcd ops/s  hmetcd ops/s  ratio  lowest  highest")
	for _, c := range comparisons {
		var etcd, hmetcd, ratios []float64
		for round := range c.etcd {
			etcd = append(etcd, c.etcd[round].perSecond)
			hmetcd = append(hmetcd, c.hmetcd[round].perSecond)
			ratios = append(ratios, hmetcd[round]/etcd[round])
		}
		fmt.Printf("%-8s  %7d  %7d  %10.0f  %12.0f  %5.2f  %6.2f  %7.2f\n", c.workload, c.members, c.clients,
			median(etcd), median(hmetcd), median(ratios), slices.Min(ratios), slices.Max(ratios))
	}
}

func in(unit, d time.Duration) float64 { return float64(d) / float64(unit) }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
