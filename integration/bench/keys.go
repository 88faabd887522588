package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	// preloadBatch is within the default limit of operations in a Txn.
	preloadBatch = 100
	preloaders   = 4
)

func key(n uint64) []byte { return fmt.Appendf(nil, "key/%016x", n) }

func randomValue(size int) []byte {
	value := make([]byte, size)
	_, _ = rand.Read(value) // It never fails.
	return value
}

func preload(t harness.T, m *harness.Member, keys, valueBytes int) {
	preloadFrom(t, m, 0, keys, valueBytes)
}

// preloadFrom sends again what is refused for a lack of room, and returns how often that was.
func preloadFrom(t harness.T, m *harness.Member, from, keys, valueBytes int) (refused int64) {
	var refusals atomic.Int64
	together(t, preloaders, func(ctx context.Context, batch int) (bool, error) {
		request, first := &pb.TxnRequest{}, from+batch*preloadBatch
		for n := first; n < min(first+preloadBatch, keys); n++ {
			request.Success = append(request.Success, harness.PutOp(&pb.PutRequest{Key: key(uint64(n)), Value: randomValue(valueBytes)}))
		}
		_, err := m.Txn(ctx, request)
		for ; errors.Is(err, rpctypes.ErrGRPCRequestTooManyRequests); _, err = m.Txn(ctx, request) {
			refusals.Add(1)
		}
		return first < keys, err
	})
	return refusals.Load()
}

// together has each client take numbered steps until one says that there are no more. It returns how many were taken.
func together(t harness.T, clients int, step func(ctx context.Context, n int) (more bool, err error)) int64 {
	ctx, fail := context.WithCancelCause(t.Context())
	defer fail(nil)
	var taken atomic.Int64
	var running sync.WaitGroup
	for range clients {
		running.Go(func() {
			for more := true; more && ctx.Err() == nil; {
				var err error
				if more, err = step(ctx, int(taken.Add(1)-1)); err != nil {
					fail(err)
				}
			}
		})
	}
	running.Wait()
	harness.Check(t, "making requests", context.Cause(ctx))
	return taken.Load()
}
