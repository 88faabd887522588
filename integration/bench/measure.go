package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"github.com/hmetcd/hmetcd/integration/harness"
)

type result struct {
	perSecond float64
	p50, p99  time.Duration
	// cpu is the user and system time of all the members, per operation.
	cpu time.Duration
}

func measure(t harness.T, s settings, r row, program harness.Program) result {
	cluster := harness.Start(t, program, r.members)
	// The leader comes first, so that it gets the same share of the connections in every round.
	leader := cluster.Leader()
	members := append([]*harness.Member{leader}, cluster.Except(leader)...)
	connections := make([]harness.Stubs, s.connections)
	for i := range connections {
		connections[i] = harness.Dial(t, members[i%len(members)].ClientAddress)
	}
	clients := make([]*client, r.clients)
	for i := range clients {
		clients[i] = newClient(connections[i%len(connections)], s, i)
	}

	w := workloads[r.workload]
	if w.preloaded {
		preload(t, clients[0])
	}
	drive(t, w, clients, s.warmUp)
	cpuBefore, began := cpuTime(t, members), time.Now()
	latencies := drive(t, w, clients, s.duration)
	elapsed, cpu := time.Since(began), cpuTime(t, members)-cpuBefore

	slices.Sort(latencies)
	count := len(latencies)
	return result{
		perSecond: float64(count) / elapsed.Seconds(),
		p50:       latencies[count/2],
		p99:       latencies[count*99/100],
		cpu:       cpu / time.Duration(count),
	}
}

// drive has every client operate back to back, at least once, and returns the latencies. Any
// error voids the measurement.
func drive(t harness.T, w workload, clients []*client, duration time.Duration) []time.Duration {
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	// A deadline would be sent with each request and cost the servers a timer, unlike with most clients.
	stuck := time.AfterFunc(duration+harness.Patience, func() { cancel(context.DeadlineExceeded) })
	defer stuck.Stop()

	end := time.Now().Add(duration)
	latencies := make([][]time.Duration, len(clients))
	var group sync.WaitGroup
	for i, c := range clients {
		group.Go(func() {
			for more := true; more; more = time.Now().Before(end) {
				sent := time.Now()
				if err := w.operate(ctx, c); err != nil {
					cancel(err)
					return
				}
				latencies[i] = append(latencies[i], time.Since(sent))
			}
		})
	}
	group.Wait()
	harness.Check(t, "running the load", context.Cause(ctx))
	return slices.Concat(latencies...)
}

func cpuTime(t harness.T, members []*harness.Member) time.Duration {
	seconds := 0.0
	for _, m := range members {
		seconds += statOf(t, m).CPUTime()
	}
	return time.Duration(seconds * float64(time.Second))
}

func statOf(t harness.T, m *harness.Member) procfs.ProcStat {
	process, err := procfs.NewProc(m.PID())
	harness.Check(t, "finding a member in /proc", err)
	stat, err := process.Stat()
	harness.Check(t, "reading a member's use of the machine", err)
	return stat
}
