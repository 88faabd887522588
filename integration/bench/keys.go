package main

import (
	"crypto/rand"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// preloadBatch is within the default limit of operations in a Txn.
const preloadBatch = 100

func key(n uint64) []byte { return fmt.Appendf(nil, "key/%016x", n) }

func preload(t harness.T, m *harness.Member, keys, valueBytes int) {
	for first := 0; first < keys; first += preloadBatch {
		request := &pb.TxnRequest{}
		for n := first; n < min(first+preloadBatch, keys); n++ {
			value := make([]byte, valueBytes)
			_, _ = rand.Read(value) // It never fails.
			request.Success = append(request.Success, harness.PutOp(&pb.PutRequest{Key: key(uint64(n)), Value: value}))
		}
		_, err := m.Txn(harness.Context(t), request)
		harness.Check(t, "preloading", err)
	}
}
