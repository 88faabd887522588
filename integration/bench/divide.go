package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"syscall"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// The put workloads choose among putKeys keys, which end in a number of keyDigits.
const (
	putKeys   = 1_000_000
	keyDigits = 10
	splitters = 8
)

// divide spreads a put workload's keys evenly over so many regions. Their prefix is random, so it
// waits for the first, and holds the load in its warm-up while the regions split.
func divide(t harness.T, c *harness.Cluster, load *harness.Process, regions int) {
	var prefix []byte
	harness.Eventually(t, "the load to begin", func() error {
		got, err := c.Members[0].Range(harness.Context(t), &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}, Limit: 1})
		if len(got.GetKvs()) == 0 {
			return errors.Join(err, errors.New("there is no key"))
		}
		prefix = bytes.TrimRight(got.Kvs[0].Key, "0123456789")
		return nil
	})
	load.Signal(syscall.SIGSTOP)
	defer load.Signal(syscall.SIGCONT)
	together(t, splitters, func(_ context.Context, n int) (more bool, err error) {
		if more = n+1 < regions; more {
			_, err = c.Try("region", "split", fmt.Sprintf("%s%0*d", prefix, keyDigits, scatter(n, regions)*putKeys/regions))
		}
		return more, err
	})
	if got := len(c.Regions()); got != regions {
		t.Fatalf("there are %d regions, want %d", got, regions)
	}
}

// scatter maps the numbers from 0 to regions-2 onto those from 1 to regions-1, so that splits
// which run together are seldom of the same region. The factor is a prime above putKeys.
func scatter(n, regions int) int { return 1 + n*15_485_863%(regions-1) }
