package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	bulkValueBytes = 1000
	bulkBatch      = 100
	// witnessPause also keeps the witnesses' own versions too small to need a region.
	witnessPause = 100 * time.Millisecond
)

// bystander fills a cluster with keys, and meanwhile has a writer, a reader and a watcher on every
// member, working among those keys. It keeps an account of every change, to check them against.
type bystander struct {
	t       *testing.T
	cluster *harness.Cluster
	keys    int

	stopped atomic.Bool
	writing sync.WaitGroup
	// watched is the last revision that each watcher has seen, and rounds how often each writer has written.
	watched, rounds []atomic.Int64

	mu sync.Mutex
	// changes is what the writers were told, and events what each watcher was.
	changes []change
	events  [][]change
	// counts is how many keys the readers found at each revision that they read.
	counts [][2]int64
}

type change struct {
	Revision int64
	Key      string
	Deleted  bool
}

func bulkKey(n int) []byte { return fmt.Appendf(nil, "key/%06d", n) }

func bulkValue(key []byte) []byte { return harness.Noise(string(key), bulkValueBytes) }

// startBystander needs a cluster that nothing else writes to.
func startBystander(t *testing.T, c *harness.Cluster, totalBytes int) *bystander {
	size := len(c.Members)
	w := &bystander{
		t: t, cluster: c, keys: totalBytes / bulkValueBytes,
		watched: make([]atomic.Int64, size), rounds: make([]atomic.Int64, size), events: make([][]change, size),
	}
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	t.Cleanup(w.writing.Wait)
	report := func(who string, m *harness.Member, err error) {
		if err != nil && t.Context().Err() == nil {
			t.Errorf("the %s on %s: %v", who, m.Name, err)
		}
	}
	for i, m := range c.Members {
		stream, err := m.Watch(t.Context())
		harness.Check(t, "opening a watch stream", err)
		createWatch(t, stream, &pb.WatchCreateRequest{Key: zero, RangeEnd: zero, StartRevision: firstWrite})
		watching.Go(func() { report("watcher", m, w.watch(i, stream)) })
		w.writing.Go(func() {
			for ; !w.stopped.Load() && t.Context().Err() == nil; time.Sleep(witnessPause) {
				report("writer", m, w.writeAndRead(i))
				w.rounds[i].Add(1)
			}
		})
	}
	return w
}

func (w *bystander) watch(i int, stream pb.Watch_WatchClient) error {
	for {
		response, err := stream.Recv()
		if err != nil || response.Canceled {
			return errors.Join(err, fmt.Errorf("the watch ended with {%v}", response))
		}
		w.mu.Lock()
		for _, e := range response.Events {
			w.events[i] = append(w.events[i], change{e.Kv.ModRevision, string(e.Kv.Key), e.Type == mvccpb.Event_DELETE})
			w.watched[i].Store(e.Kv.ModRevision)
		}
		w.mu.Unlock()
	}
}

// writeAndRead puts a key through one member, and through the next reads it and counts all the keys.
func (w *bystander) writeAndRead(i int) error {
	ctx, cancel := context.WithTimeout(w.t.Context(), harness.Timeout)
	defer cancel()
	key := fmt.Appendf(bulkKey(rand.IntN(w.keys)), "/%d", i)
	written, err := w.cluster.Member(i).Put(ctx, &pb.PutRequest{Key: key})
	if err != nil {
		return err
	}
	revision := written.Header.Revision
	w.record(change{revision, string(key), false})

	answer, err := w.cluster.Member(i+1).Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{
		harness.RangeOp(&pb.RangeRequest{Key: key}),
		harness.RangeOp(&pb.RangeRequest{Key: zero, RangeEnd: zero, CountOnly: true}),
	}})
	if err != nil {
		return err
	}
	if found := answer.Responses[0].GetResponseRange().Kvs; len(found) != 1 || found[0].ModRevision != revision {
		return fmt.Errorf("put %s at revision %d, then read %v", key, revision, found)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counts = append(w.counts, [2]int64{answer.Header.Revision, answer.Responses[1].GetResponseRange().Count})
	return nil
}

func (w *bystander) record(changes ...change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changes = append(w.changes, changes...)
}

// inBatches runs an operation on each of the bulk keys, and returns the last revision.
func (w *bystander) inBatches(deleting bool, operation func(key []byte) *pb.RequestOp) (revision int64) {
	w.t.Helper()
	for first := 0; first < w.keys; first += bulkBatch {
		request := &pb.TxnRequest{}
		end := min(first+bulkBatch, w.keys)
		for n := first; n < end; n++ {
			request.Success = append(request.Success, operation(bulkKey(n)))
		}
		response, err := w.cluster.Member(first/bulkBatch).Txn(harness.Context(w.t), request)
		harness.Check(w.t, "writing a batch", err)
		revision = response.Header.Revision
		for n := first; n < end; n++ {
			w.record(change{revision, string(bulkKey(n)), deleting})
		}
	}
	return revision
}

func (w *bystander) fill() {
	w.t.Helper()
	w.inBatches(false, func(key []byte) *pb.RequestOp { return harness.PutOp(&pb.PutRequest{Key: key, Value: bulkValue(key)}) })
}

// empty deletes what fill put, and compacts it away once the watchers no longer need it.
func (w *bystander) empty() {
	w.t.Helper()
	w.inBatches(true, func(key []byte) *pb.RequestOp { return harness.DeleteOp(&pb.DeleteRangeRequest{Key: key}) })
	compact(w.t, w.cluster.Members[0], w.catchUp())
}

// catchUp makes a revision, and returns it when every watcher has seen it.
func (w *bystander) catchUp() int64 {
	w.t.Helper()
	revision := put(w.t, w.cluster.Members[0], "marker", "")
	w.record(change{revision, "marker", false})
	for i := range w.watched {
		w.await("a watcher's revision", &w.watched[i], revision)
	}
	return revision
}

func (w *bystander) await(what string, counter *atomic.Int64, goal int64) {
	w.t.Helper()
	harness.Eventually(w.t, fmt.Sprintf("%s to reach %d", what, goal), func() error {
		if got := counter.Load(); got < goal {
			return fmt.Errorf("it is %d", got)
		}
		return nil
	})
}

// requireFull reads what fill put, on every member, and lets every writer go round again.
func (w *bystander) requireFull(when string) {
	w.t.Helper()
	for i, m := range w.cluster.Members {
		w.await("a writer's rounds", &w.rounds[i], w.rounds[i].Load()+2)
		kvs := read(w.t, m, &pb.RangeRequest{Key: zero, RangeEnd: zero}).Kvs
		kvs = slices.DeleteFunc(kvs, func(kv *mvccpb.KeyValue) bool { return len(kv.Key) != len(bulkKey(0)) })
		wantEqual(w.t, fmt.Sprintf("number of keys on %s %s", m.Name, when), len(kvs), w.keys)
		for n, kv := range kvs {
			if !bytes.Equal(kv.Key, bulkKey(n)) || !bytes.Equal(kv.Value, bulkValue(kv.Key)) {
				w.t.Fatalf("%s, %s has %s = %.40q in place of %s", when, m.Name, kv.Key, kv.Value, bulkKey(n))
			}
		}
	}
}

// verify stops the writers, and requires that what everyone saw is the one gapless history.
func (w *bystander) verify() {
	t := w.t
	t.Helper()
	w.stopped.Store(true)
	w.writing.Wait()
	last := w.catchUp()
	w.mu.Lock()
	defer w.mu.Unlock()

	slices.SortStableFunc(w.changes, func(a, b change) int { return int(a.Revision - b.Revision) })
	live, countAt := map[string]bool{}, map[int64]int64{}
	for _, c := range w.changes {
		if live[c.Key] = true; c.Deleted {
			delete(live, c.Key)
		}
		countAt[c.Revision] = int64(len(live))
	}
	wantEqual(t, "number of revisions", int64(len(countAt)), last-firstWrite+1)
	for _, c := range w.counts {
		wantEqual(t, fmt.Sprintf("count at revision %d", c[0]), c[1], countAt[c[0]])
	}
	for i, m := range w.cluster.Members {
		if !slices.Equal(w.events[i], w.changes) {
			wantEqual(t, "events on "+m.Name, w.events[i], w.changes)
		}
		var keys []string
		for _, kv := range read(t, m, &pb.RangeRequest{Key: zero, RangeEnd: zero, KeysOnly: true}).Kvs {
			keys = append(keys, string(kv.Key))
		}
		wantEqual(t, "keys on "+m.Name, keys, slices.Sorted(maps.Keys(live)))
	}
	t.Logf("checked %d changes and %d reads", len(w.changes), len(w.counts))
}
