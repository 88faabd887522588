package integration

import (
	"encoding/json"
	"errors"
	"strings"
	"syscall"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func startBench(t *testing.T, c *harness.Cluster, line string) *harness.Process {
	return harness.Spawn(t, harness.Subject(t).Command(append([]string{"bench", "--endpoints", c.Endpoints()}, strings.Fields(line)...)...))
}

func keyCount(t *testing.T, m *harness.Member) int64 {
	return read(t, m, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}, CountOnly: true}).Count
}

func TestBenchRunsEveryWorkloadAndLeavesOnlyOthersKeys(t *testing.T) {
	c := start(t, 1)
	put(t, c.Members[0], "/hmetcd-bench/not its own", "v")
	bench := startBench(t, c, "all --duration 100ms --warm-up 0s --keys 700 --clients 3 -w json")
	wantEqual(t, "exit status, after "+bench.Stderr.String(), bench.Wait(), 0)
	var results []struct {
		Workload   string
		Operations int
		Heap       int `json:"server_heap_bytes"`
	}
	harness.Check(t, "reading the results", json.Unmarshal([]byte(bench.Stdout.String()), &results))
	wantEqual(t, "results", len(results), 13)
	for _, r := range results {
		if r.Operations < 3 || r.Heap == 0 {
			t.Errorf("got %+v", r)
		}
	}
	wantEqual(t, "keys", keyCount(t, c.Members[0]), 1)
}

func TestAnInterruptedBenchCleansUp(t *testing.T) {
	c := start(t, 1)
	bench := startBench(t, c, "put-one --duration 1h")
	harness.Eventually(t, "its keys", func() error {
		if keyCount(t, c.Members[0]) == 0 {
			return errors.New("there are none")
		}
		return nil
	})
	bench.Signal(syscall.SIGINT)
	wantEqual(t, "exit status", bench.Wait(), 1)
	wantEqual(t, "keys", keyCount(t, c.Members[0]), 0)
}

func TestBenchStopsShortOfTheQuota(t *testing.T) {
	c := start(t, 1, "--quota-backend-bytes=1000000")
	put(t, c.Members[0], "large", strings.Repeat("x", 750_000))
	bench := startBench(t, c, "put-one --duration 1h")
	wantEqual(t, "exit status", bench.Wait(), 1)
	match(t, bench.Stderr.String(), "of its quota of 1000000")
	wantEqual(t, "alarms", len(alarmsOf(t, c.Members[0])), 0)
}
