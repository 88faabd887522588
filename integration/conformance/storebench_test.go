//go:build linux

package conformance

import (
	"flag"
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// quickBenchmarks has the writes without a background load, lists of a namespace and of all pods, and their count.
// BenchmarkStore_GetList is left out because it fails on any server: the store refuses its keys before it sends them.
const quickBenchmarks = `StoreWriteThroughput//////Background=None` +
	`|StoreList/Estimate=true/Namespaces=50$///RV=$/Scope=(Cluster|Namespace)` +
	`|StoreStats`

const benchmarkTimeout = 24 * time.Hour

var (
	compare    = flag.Bool("compare", false, "run Kubernetes' benchmarks against etcd and hmetcd")
	benchmarks = flag.String("benchmarks", quickBenchmarks, "the benchmarks to run, as for go test -bench")
	benchTime  = flag.String("time", "1s", "how long each benchmark runs, as for go test -benchtime")
	podDivisor = flag.Int("pod-divisor", 30, "what the benchmarks' 150,000 or 110,000 pods are divided by")
	members    = flag.Int("members", 1, "the size of each benchmark's cluster")
)

var resultLine = regexp.MustCompile(`(?m)^Benchmark(\S+)\s+(\d+)\s+([\d.]+) ns/op`)

type benchmarkResult struct {
	name       string
	operations string
	millis     float64
}

// TestStoreBenchmarks prints the times of the benchmarks of Kubernetes' etcd3 store on both servers.
func TestStoreBenchmarks(t *testing.T) {
	if !*compare {
		t.Skip("make bench-kubernetes runs this")
	}
	etcd, ours := runBenchmarks(t, harness.Etcd(t)), runBenchmarks(t, harness.Subject(t))
	if len(etcd) == 0 || len(etcd) != len(ours) {
		t.Fatalf("%q gave %d results on etcd and %d on hmetcd", *benchmarks, len(etcd), len(ours))
	}
	fmt.Printf("\nA cluster of %d. A ratio is etcd's time over hmetcd's. Divide each Pods= by %d.\n\n", *members, *podDivisor)
	fmt.Println("| Benchmark | etcd, ms | hmetcd, ms | Ratio | Operations timed |\n|---|---|---|---|---|")
	for i, theirs := range etcd {
		fmt.Printf("| `%s` | %.3f | %.3f | %.2f | %s / %s |\n",
			theirs.name, theirs.millis, ours[i].millis, theirs.millis/ours[i].millis, theirs.operations, ours[i].operations)
	}
}

func runBenchmarks(t *testing.T, server harness.Program) (results []benchmarkResult) {
	// With -test.v, a name and its result share a line whatever the benchmark prints meanwhile.
	cmd := isolated(installed(t, "etcd3-bench.test"), "-test.v", "-test.run=^$", "-test.bench="+*benchmarks, "-test.benchtime="+*benchTime)
	cmd.Dir = t.TempDir()
	cmd.Env = append(cmd.Env, "TMPDIR="+cmd.Dir, "HMETCD_BINARY="+string(server), "HMETCD_FLAGS=--quota-backend-bytes=-1",
		fmt.Sprint("HMETCD_MEMBERS=", *members), fmt.Sprint("HMETCD_POD_DIVISOR=", *podDivisor))
	process := harness.Spawn(t, cmd)
	if status := process.WaitWithin(benchmarkTimeout); status != 0 {
		t.Fatalf("the benchmarks exited with status %d on %s:\n%s", status, server, failures(process.Stdout.String()+process.Stderr.String()))
	}
	for _, match := range resultLine.FindAllStringSubmatch(process.Stdout.String(), -1) {
		nanoseconds, err := strconv.ParseFloat(match[3], 64)
		harness.Check(t, "reading a benchmark's time", err)
		results = append(results, benchmarkResult{match[1], match[2], nanoseconds / 1e6})
	}
	return results
}
