package bench

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hmetcd/hmetcd/cmd/hmetcd/internal/bench/pods"
)

const (
	// txnPuts is within etcd's default limit of operations in a Txn.
	txnPuts  = 100
	pageKeys = 500
	watchers = 10_000
)

// content is what a workload's keys and values look like.
type content int

const (
	// randomBytes are values of ValueBytes under numbered keys.
	randomBytes content = iota
	// generatedPods have their own sizes, and keys of a namespace and a name.
	generatedPods
)

// Workload is what each of its clients does over and over, with one request in flight.
type Workload struct {
	Name, About string
	// Keys is how many keys the workload chooses among, or preloads.
	Clients, Keys, ValueBytes int

	content content
	// prepare, if not nil, runs once before the clients start. operate is one measured operation.
	prepare func(context.Context, *run) error
	operate func(context.Context, *client) error
}

// Workloads returns all the workloads.
func Workloads() []Workload {
	return []Workload{
		{"put-one", "put, one at a time", 1, 1_000_000, 256, randomBytes, nil, put},
		{"put", "put, of random keys", 256, 1_000_000, 256, randomBytes, nil, put},
		{"put-large", "put, of large values", 64, 1_000_000, 16 << 10, randomBytes, nil, put},
		{"get-one", "linearizable get, one at a time", 1, 100_000, 256, randomBytes, preload, get},
		{"get", "linearizable get", 256, 100_000, 256, randomBytes, preload, get},
		{"txn", "Txn of 100 puts", 16, 1_000_000, 256, randomBytes, nil, putMany},
		{"update", "Kubernetes' update: compare the mod revision and put, watched with prev_kv", 256, 4096, 1 << 10, randomBytes, watchUpdates, update},
		{"list", "pages of 500 keys at one revision, each with its count", 2, 100_000, 256, randomBytes, preload, list},
		{"put-watched", "put, each under one of 10,000 watched prefixes", 64, 1_000_000, 256, randomBytes, watchPrefixes, putWatched},
		{"put-replayed", "put, while a watcher replays all the preloaded keys over and over", 16, 300_000, 256, randomBytes, replayHistory, putBeside},
		{"pods", "Kubernetes' update of pods, watched with prev_kv", 64, 4096, pods.MeanBytes, generatedPods, preloadAndWatch, update},
		{"pod-list", "pages of 500 pods at one revision, each with its count", 2, 20_000, pods.MeanBytes, generatedPods, preload, list},
		{"keys-only", "the keys of all the pods, without their values", 2, 20_000, pods.MeanBytes, generatedPods, preload, listKeys},
	}
}

// client is the state of one simulated client. One goroutine uses it.
type client struct {
	*run
	kv     clientv3.KV
	number int
	source *rand.ChaCha8
	rand   *rand.Rand

	// modified holds the mod revision of each key that update has written.
	modified map[int]int64
	// listed is how many keys list has read in its current pass, which reads at the revision
	// listedAt and goes on from the key listFrom.
	listed   int
	listedAt int64
	listFrom string
	// pod is the buffer that pods are generated in.
	pod []byte
}

// newClient seeds a client's randomness with its number, so that every server that is measured gets
// the same keys and values.
func (r *run) newClient(number int) *client {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], uint64(number))
	source := rand.NewChaCha8(seed)
	return &client{run: r, kv: r.connection(number), number: number, source: source, rand: rand.New(source), modified: map[int]int64{}}
}

// keyPrefix is the prefix of the numbered keys. A workload's other keys lie outside it.
func (r *run) keyPrefix() string { return r.prefix + "k/" }

func (r *run) key(n int) string {
	if r.content == generatedPods {
		return r.keyPrefix() + pods.Key(n)
	}
	return fmt.Sprintf("%s%010d", r.keyPrefix(), n)
}

func (c *client) anyKey() string { return c.key(c.rand.IntN(c.Keys)) }

// value returns random bytes, which cannot be compressed.
func (c *client) value() string {
	value := make([]byte, c.ValueBytes)
	_, _ = c.source.Read(value) // It never fails.
	return string(value)
}

// valueFor returns a new value for the key numbered n.
func (c *client) valueFor(n int) string {
	if c.content == generatedPods {
		c.pod = pods.Append(c.pod[:0], n, c.rand.Uint64())
		return string(c.pod)
	}
	return c.value()
}

func (c *client) put(ctx context.Context, key string) error {
	_, err := c.kv.Put(ctx, key, c.value())
	return err
}

func put(ctx context.Context, c *client) error { return c.put(ctx, c.anyKey()) }

func putBeside(ctx context.Context, c *client) error {
	return c.put(ctx, fmt.Sprint(c.prefix, "beside/", c.rand.IntN(c.Keys)))
}

func putWatched(ctx context.Context, c *client) error {
	n := c.rand.IntN(c.Keys)
	return c.put(ctx, fmt.Sprint(c.watchedPrefix(n%watchers), n))
}

// putMany puts txnPuts keys in one Txn. It takes each from a different part of the key space, since
// a Txn may not put a key twice.
func putMany(ctx context.Context, c *client) error {
	puts := make([]clientv3.Op, txnPuts)
	part := max(c.Keys/txnPuts, 1)
	for i := range puts {
		puts[i] = clientv3.OpPut(c.key(i*part+c.rand.IntN(part)), c.value())
	}
	_, err := c.kv.Txn(ctx).Then(puts...).Commit()
	return err
}

func get(ctx context.Context, c *client) error {
	key := c.anyKey()
	response, err := c.kv.Get(ctx, key)
	if err == nil && (len(response.Kvs) != 1 || len(response.Kvs[0].Value) != c.ValueBytes) {
		return fmt.Errorf("reading %q gave %d keys, or a value of the wrong size", key, len(response.Kvs))
	}
	return err
}

// update is Kubernetes' compare-and-put. Each client has keys of its own, so every compare must
// succeed.
func update(ctx context.Context, c *client) error {
	n := c.number + c.Clients*c.rand.IntN(max(c.Keys/c.Clients, 1))
	key := c.key(n)
	revision, written := c.modified[n]
	if !written && n < len(c.preloadedAt) {
		revision = c.preloadedAt[n]
	}
	response, err := c.kv.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).
		Then(clientv3.OpPut(key, c.valueFor(n))).Else(clientv3.OpGet(key)).Commit()
	if err != nil {
		return err
	}
	if !response.Succeeded {
		return fmt.Errorf("%q no longer has revision %d", key, revision)
	}
	c.modified[n] = response.Header.Revision
	return nil
}

// list reads the next page, from just after the last key of the one before, as Kubernetes does.
func list(ctx context.Context, c *client) error {
	if c.listed%c.Keys == 0 {
		c.listed = 0
		c.listedAt = 0
		c.listFrom = c.keyPrefix()
	}
	page, err := c.kv.Get(ctx, c.listFrom, clientv3.WithRange(clientv3.GetPrefixRangeEnd(c.keyPrefix())),
		clientv3.WithLimit(pageKeys), clientv3.WithRev(c.listedAt))
	if err != nil {
		return err
	}
	if left := c.Keys - c.listed; page.Count != int64(left) || len(page.Kvs) != min(left, pageKeys) {
		return fmt.Errorf("a page had %d keys and a count of %d, with %d keys left", len(page.Kvs), page.Count, left)
	}
	c.listed += len(page.Kvs)
	c.listFrom = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
	if c.listedAt == 0 {
		c.listedAt = page.Header.Revision
	}
	return nil
}

func listKeys(ctx context.Context, c *client) error {
	all, err := c.kv.Get(ctx, c.keyPrefix(), clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return err
	}
	if all.Count != int64(c.Keys) || len(all.Kvs) != c.Keys {
		return fmt.Errorf("a list of %d keys had %d, and a count of %d", c.Keys, len(all.Kvs), all.Count)
	}
	for _, kv := range all.Kvs {
		if len(kv.Value) > 0 {
			return fmt.Errorf("a list of keys had the value of %q", kv.Key)
		}
	}
	return nil
}
