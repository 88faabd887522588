package main

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"
	"github.com/spf13/pflag"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	trickleGap  = 500 * time.Millisecond
	trickleKeys = 16
)

type trickleSettings struct {
	duration, settle time.Duration
	valueBytes       int
}

func parseTrickleFlags() (s trickleSettings) {
	pflag.DurationVar(&s.duration, "duration", time.Minute, "length of each measurement")
	pflag.DurationVar(&s.settle, "settle", 10*time.Second, "time with the same puts before each measurement")
	pflag.IntVar(&s.valueBytes, "value-bytes", 256, "size of each value")
	pflag.Parse()
	requireFlags(s.duration >= trickleGap && s.settle >= 0 && s.valueBytes >= 0, fmt.Sprint("which must be positive, with a --duration of at least ", trickleGap))
	return s
}

// trickleCost is in bytes.
type trickleCost struct{ peakResident, finalResident, written float64 }

func measureTrickle(t harness.T, s trickleSettings) {
	servers := chooseServers(t, true)
	fmt.Printf("A put of %d bytes every %v, for %v.\n\n", s.valueBytes, trickleGap, s.duration)
	fmt.Println("server  peak resident MiB  final resident MiB  device writes KiB")
	var costs []trickleCost
	for _, server := range servers {
		server.withCluster(t, 1, func(t harness.T, c *harness.Cluster) {
			m := c.Members[0]
			trickle(t, m, s.settle, s.valueBytes)
			before := deviceWrites(t, m.Dir)
			cost := trickle(t, m, s.duration, s.valueBytes)
			cost.written = float64(deviceWrites(t, m.Dir) - before)
			fmt.Printf("%-6s  %17.1f  %18.1f  %17.0f\n", server.name, cost.peakResident/(1<<20), cost.finalResident/(1<<20), cost.written/(1<<10))
			costs = append(costs, cost)
		})
	}
	etcd, ours := costs[0], costs[1]
	fmt.Printf("%-6s  %17.2f  %18.2f  %17.2f\n", "ratio", ours.peakResident/etcd.peakResident, ours.finalResident/etcd.finalResident, ours.written/etcd.written)
}

// trickle puts for the duration, and samples the member's resident memory after each put.
func trickle(t harness.T, m *harness.Member, duration time.Duration, valueBytes int) (cost trickleCost) {
	process, err := procfs.NewProc(m.PID())
	harness.Check(t, "finding a member in /proc", err)
	began := time.Now()
	for n := range duration / trickleGap {
		_, err := m.Put(harness.Context(t), &pb.PutRequest{Key: key(uint64(n % trickleKeys)), Value: randomValue(valueBytes)})
		harness.Check(t, "putting", err)
		status, err := process.NewStatus()
		harness.Check(t, "reading the member's resident memory", err)
		cost.finalResident = float64(status.VmRSS)
		cost.peakResident = max(cost.peakResident, cost.finalResident)
		pause(t, time.Until(began.Add((n+1)*trickleGap)))
	}
	return cost
}
