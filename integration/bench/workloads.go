package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// preloadBatch is within etcd's default limit of operations in a Txn.
const preloadBatch = 100

type workload struct {
	// preloaded asks for the keys 0 to settings.keys-1 to exist.
	preloaded bool
	// operate makes one request and checks its answer.
	operate func(context.Context, *client) error
}

var workloads = map[string]workload{
	"put": {operate: putRandomKey},
	"get": {operate: getPreloadedKey, preloaded: true},
}

// client belongs to one goroutine.
type client struct {
	harness.Stubs
	settings settings
	random   *rand.ChaCha8
}

// newClient is seeded by its number, so both servers are sent the same keys and values.
func newClient(stubs harness.Stubs, s settings, number int) *client {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], uint64(number))
	return &client{Stubs: stubs, settings: s, random: rand.NewChaCha8(seed)}
}

func key(n uint64) []byte { return fmt.Appendf(nil, "key/%016x", n) }

// value cannot be compressed.
func (c *client) value() []byte {
	value := make([]byte, c.settings.valueBytes)
	_, _ = c.random.Read(value) // It never fails.
	return value
}

func putRandomKey(ctx context.Context, c *client) error {
	_, err := c.Put(ctx, &pb.PutRequest{Key: key(c.random.Uint64()), Value: c.value()})
	return err
}

func getPreloadedKey(ctx context.Context, c *client) error {
	wanted := key(c.random.Uint64() % uint64(c.settings.keys))
	response, err := c.Range(ctx, &pb.RangeRequest{Key: wanted})
	if err == nil && (len(response.Kvs) != 1 || len(response.Kvs[0].Value) != c.settings.valueBytes) {
		return fmt.Errorf("reading %s gave {%v}", wanted, response)
	}
	return err
}

func preload(t harness.T, c *client) {
	for first := 0; first < c.settings.keys; first += preloadBatch {
		request := &pb.TxnRequest{}
		for n := first; n < min(first+preloadBatch, c.settings.keys); n++ {
			request.Success = append(request.Success, harness.PutOp(&pb.PutRequest{Key: key(uint64(n)), Value: c.value()}))
		}
		_, err := c.Txn(harness.Context(t), request)
		harness.Check(t, "preloading", err)
	}
}
