package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/procfs"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// collection matches the line that gctrace prints, for the heap at its fullest, the live heap and the stacks in MiB.
var collection = regexp.MustCompile(`^gc \d+ @.*->(\d+)->(\d+) MB, \d+ MB goal, (\d+) MB stacks`)

// liveSizes returns what each of a member's collections found in use, in MiB.
func liveSizes(m *harness.Member) (sizes []int) {
	for _, line := range m.LogLines() {
		if found := collection.FindStringSubmatch(line); found != nil {
			heap, _ := strconv.Atoi(found[2]) // The pattern takes only digits.
			stacks, _ := strconv.Atoi(found[3])
			sizes = append(sizes, heap+stacks)
		}
	}
	return sizes
}

// largestHeap is the most, in MiB, that any of a member's collections met.
func largestHeap(m *harness.Member) (largest int) {
	for _, line := range m.LogLines() {
		if found := collection.FindStringSubmatch(line); found != nil {
			heap, _ := strconv.Atoi(found[1]) // The pattern takes only digits.
			largest = max(largest, heap)
		}
	}
	return largest
}

// measureIdle compares two clusters with the same keys. Resident memory mostly shows how much
// garbage has gathered, so the measure is what a collection finds live. An idle Go process
// collects every two minutes, and the one that counts comes after the quiet time, by when the
// request history and the tail have emptied.
func measureIdle(t harness.T, many, few *harness.Cluster, quiet time.Duration) {
	regions, fewRegions := len(many.Regions()), len(few.Regions())
	if regions <= fewRegions {
		t.Fatalf("cannot compare %d regions with %d", regions, fewRegions)
	}
	members := slices.Concat(many.Members, few.Members)
	// The first part lets the leaders spread and the groups fall asleep.
	pause(t, quiet/4)
	cpu, collections := make([]float64, len(members)), make([]int, len(members))
	for i, m := range members {
		cpu[i] = statOf(t, m).CPUTime()
	}
	began := time.Now()
	pause(t, quiet-quiet/4)
	for i, m := range members {
		collections[i] = len(liveSizes(m))
	}
	for i, m := range members {
		until(t, "a collection", func() bool { return len(liveSizes(m)) > collections[i] })
	}
	elapsed := time.Since(began)

	fmt.Printf("\nIdle for %.0f s. Live memory is the heap and stacks that a collection found in use.\n\n", elapsed.Seconds())
	fmt.Println("regions  member   leads  % of a core  live MiB  resident MiB")
	live := map[*harness.Cluster][]float64{}
	for i, m := range members {
		c, count, role := many, regions, ""
		if i >= len(many.Members) {
			c, count = few, fewRegions
		}
		stat, size := statOf(t, m), liveSizes(m)[collections[i]]
		if m == c.Leader() {
			role = "journal"
		}
		live[c] = append(live[c], float64(size))
		fmt.Printf("%7d  %-6s %7s  %11.2f  %8d  %12d\n", count, m.Name, role, 100*(stat.CPUTime()-cpu[i])/elapsed.Seconds(), size, stat.ResidentMemory()>>20)
	}
	perReplica := func(mebibytes float64) float64 {
		return (mebibytes - median(live[few])) * 1024 / float64(regions-fewRegions)
	}
	fmt.Printf("\nA replica takes %.1f KiB on the median member and %.1f KiB on the largest, to within %.1f.\n",
		perReplica(median(live[many])), perReplica(slices.Max(live[many])), 2*1024/float64(regions-fewRegions))
}

func statOf(t harness.T, m *harness.Member) procfs.ProcStat {
	process, err := procfs.NewProc(m.PID())
	harness.Check(t, "finding a member in /proc", err)
	stat, err := process.Stat()
	harness.Check(t, "reading a member's use of the machine", err)
	return stat
}
