package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/bench/pods"
	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	podPrefix, podPrefixEnd = "/registry/pods/", "/registry/pods0"
	// sampledPods are read back and compared.
	sampledPods      = 2000
	progressInterval = 30 * time.Second
)

// podSet is the pods that a cluster has been given, which are numbered from 0.
type podSet struct {
	t       harness.T
	cluster *harness.Cluster

	// mu guards the rest while a load runs.
	mu sync.Mutex
	// loadedAt holds the revision of each Txn of preloadBatch pods.
	loadedAt []int64
	// bytes counts keys and values.
	bytes   int64
	slowest time.Duration
}

// podBatches returns how many Txns load about so many gigabytes.
func podBatches(gigabytes float64) int {
	return max(int(gigabytes*1e9/pods.MeanBytes/preloadBatch), 1)
}

func podKey(n int) []byte { return []byte(podPrefix + pods.Key(n)) }

func (s *podSet) count() int { return len(s.loadedAt) * preloadBatch }

// load adds version 0 of more pods, through the members in turn. Any refusal ends the run.
func (s *podSet) load(batches int) {
	first := len(s.loadedAt)
	s.loadedAt = append(s.loadedAt, make([]int64, batches)...)
	began := time.Now()
	progress := repeat(s.t, "showing progress", progressInterval, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		fmt.Printf("  ... %.1f GB after %.0f s\n", float64(s.bytes)/1e9, time.Since(began).Seconds())
		return nil
	})
	defer progress.stop()
	// A buffer serves one Txn after another, so that the clients make little garbage.
	buffers := make(chan []byte, preloaders)
	for range preloaders {
		buffers <- make([]byte, 0, 2*preloadBatch*pods.MeanBytes)
	}
	together(s.t, preloaders, func(ctx context.Context, n int) (bool, error) {
		if n >= batches {
			return false, nil
		}
		buffer := <-buffers
		defer func() { buffers <- buffer }()
		return true, s.loadBatch(ctx, first+n, buffer)
	})
}

func (s *podSet) loadBatch(ctx context.Context, batch int, buffer []byte) error {
	request, size := &pb.TxnRequest{}, 0
	for n := batch * preloadBatch; n < (batch+1)*preloadBatch; n++ {
		start := len(buffer)
		buffer = pods.Append(buffer, n, 0)
		pod := &pb.PutRequest{Key: podKey(n), Value: buffer[start:]}
		request.Success = append(request.Success, harness.PutOp(pod))
		size += len(pod.Key) + len(pod.Value)
	}
	ctx, cancel := context.WithTimeout(ctx, harness.Timeout)
	defer cancel()
	sent := time.Now()
	response, err := s.cluster.Member(batch).Txn(ctx, request)
	took := time.Since(sent)

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		return fmt.Errorf("after %d MB of pods: %w", s.bytes/1e6, err)
	}
	s.loadedAt[batch] = response.Header.Revision
	s.bytes += int64(size)
	s.slowest = max(s.slowest, took)
	return nil
}

// podVersion is what a pod should be: the generator's version of it, and its mod revision.
type podVersion struct {
	version  uint64
	revision int64
}

func (s *podSet) asLoaded(n int) podVersion { return podVersion{0, s.loadedAt[n/preloadBatch]} }

// verify checks the count on each member, and a sample of pods that includes those of the last Txn.
func (s *podSet) verify(expected func(n int) podVersion) {
	for _, m := range s.cluster.Members {
		got, err := m.Range(harness.Context(s.t), &pb.RangeRequest{Key: []byte(podPrefix), RangeEnd: []byte(podPrefixEnd), CountOnly: true})
		harness.Check(s.t, "counting the pods", err)
		if got.Count != int64(s.count()) {
			s.t.Fatalf("%s counts %d pods, want %d", m.Name, got.Count, s.count())
		}
	}
	for turn := range sampledPods {
		n := rand.IntN(s.count())
		if turn < preloadBatch {
			n = s.count() - 1 - turn
		}
		got, err := s.cluster.Member(turn).Range(harness.Context(s.t), &pb.RangeRequest{Key: podKey(n)})
		harness.Check(s.t, "reading a pod back", err)
		want := expected(n)
		if len(got.Kvs) != 1 || got.Kvs[0].ModRevision != want.revision || !bytes.Equal(got.Kvs[0].Value, pods.Append(nil, n, want.version)) {
			s.t.Fatalf("%s is missing, or is not what was written at revision %d", podKey(n), want.revision)
		}
	}
	fmt.Printf("  verified: the count of %d, and %d reads of pods\n", s.count(), sampledPods)
}
