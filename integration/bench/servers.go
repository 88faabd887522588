package main

import (
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	// noQuota has that meaning for both servers.
	noQuota  = "--quota-backend-bytes=-1"
	restTime = 2 * time.Second
)

// server is a program to measure.
type server struct {
	name    string
	program harness.Program
}

// chooseServers returns hmetcd, after etcd if that is wanted too.
func chooseServers(t harness.T, besideEtcd bool) (chosen []server) {
	if besideEtcd {
		chosen = append(chosen, server{"etcd", harness.Etcd(t)})
	}
	return append(chosen, server{"hmetcd", harness.Subject(t)})
}

// withCluster gives work a new cluster without a quota, and removes the cluster afterwards.
func (s server) withCluster(t harness.T, members int, work func(harness.T, *harness.Cluster)) {
	if !within(t.Context(), func(t harness.T) { work(t, harness.Start(t, s.program, members, noQuota)) }) {
		t.Fatalf("could not measure %s", s.name)
	}
}

// awaitRest waits for the background work that a load has left behind, which is taken to be over
// when the member uses less than a quarter of a core.
func awaitRest(t harness.T, m *harness.Member) {
	until(t, "the member to come to rest", func() bool {
		before := statOf(t, m).CPUTime()
		pause(t, restTime)
		return statOf(t, m).CPUTime()-before < restTime.Seconds()/4
	})
}

// measureRestart kills every member, and prints the time until the first has served a get and a put of key.
func measureRestart(t harness.T, c *harness.Cluster, key []byte) {
	began := time.Now()
	c.KillAll()
	c.StartAll()
	harness.Check(t, "reading after a restart", get(harness.Context(t), c.Members[0], key))
	harness.Check(t, "writing after a restart", put(harness.Context(t), c.Members[0], key))
	fmt.Printf("  from kill -9 to a get and a put: %.2f s\n", time.Since(began).Seconds())
}

// compactAll compacts up to the newest revision, and returns how long the server took to finish that.
func compactAll(t harness.T, m *harness.Member) time.Duration {
	status, err := m.Probe()
	harness.Check(t, "asking for the revision", err)
	began := time.Now()
	_, err = m.Compact(t.Context(), &pb.CompactionRequest{Revision: status.Header.Revision, Physical: true})
	harness.Check(t, "compacting", err)
	return time.Since(began)
}
