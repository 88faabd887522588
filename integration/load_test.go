package integration

import (
	"context"
	"fmt"
	"maps"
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
	writersPerMember = 3
	// writePause keeps the load from taking the processors that other tests need.
	writePause = 5 * time.Millisecond
	// progressWrites is how many more writes each writer must land to count as making progress.
	progressWrites = 20
	counterKey     = "counter"
)

// load writes through every member and remembers what it was told. Every write carries a value
// of its own and makes one revision, so the history shows exactly which writes took effect, and
// how often.
type load struct {
	t       *testing.T
	keys    int
	writers []*writer
	stopped atomic.Bool
	running sync.WaitGroup
}

// writer's fields other than the atomic ones may be read once the load has stopped.
type writer struct {
	member       *harness.Member
	name         string
	keys         int
	acknowledged atomic.Int64
	firstError   atomic.Pointer[error]
	retire       context.CancelFunc

	// revisions maps each value that got an answer to its revision, or to 0 if its compare failed.
	revisions map[string]int64
	// counts maps each value that advanced the counter to the version that it compared.
	counts map[string]int64
}

// startLoad gives each writer so many keys, which it puts in turn.
func startLoad(t *testing.T, c *harness.Cluster, keys int) *load {
	l := &load{t: t, keys: keys}
	t.Cleanup(l.stop)
	for _, m := range c.Members {
		l.extendTo(m)
	}
	l.awaitProgress(c.Members...)
	return l
}

func (l *load) extendTo(m *harness.Member) {
	for range writersPerMember {
		w := &writer{member: m, name: fmt.Sprintf("writer/%d", len(l.writers)), keys: l.keys, revisions: map[string]int64{}, counts: map[string]int64{}}
		var ctx context.Context
		ctx, w.retire = context.WithCancel(l.t.Context())
		l.writers = append(l.writers, w)
		l.running.Go(func() {
			for i := 0; !l.stopped.Load() && ctx.Err() == nil; i++ {
				if err := w.write(ctx, i); err != nil {
					w.firstError.CompareAndSwap(nil, &err)
				} else {
					w.acknowledged.Add(1)
				}
				time.Sleep(writePause)
			}
		})
	}
}

// write alternates between a plain put, which a careless retry would apply twice, and a
// compare-and-swap, for which it would report failure after success.
func (w *writer) write(ctx context.Context, i int) error {
	ctx, cancel := context.WithTimeout(ctx, harness.Timeout)
	defer cancel()
	value := fmt.Sprintf("%s#%d", w.name, i)
	if i%2 == 0 {
		response, err := w.member.Put(ctx, &pb.PutRequest{Key: fmt.Appendf(nil, "%s/%d", w.name, i/2%w.keys), Value: []byte(value)})
		if err == nil {
			w.revisions[value] = response.Header.Revision
		}
		return err
	}

	// A stale read only makes the compare fail, and unlike a linearizable one it needs no leader.
	seen, err := w.member.Range(ctx, &pb.RangeRequest{Key: []byte(counterKey), Serializable: true})
	if err != nil {
		return err
	}
	var version int64
	if len(seen.Kvs) > 0 {
		version = seen.Kvs[0].Version
	}
	response, err := w.member.Txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte(counterKey), Target: pb.Compare_VERSION, TargetUnion: &pb.Compare_Version{Version: version}}},
		Success: []*pb.RequestOp{harness.PutOp(&pb.PutRequest{Key: []byte(counterKey), Value: []byte(value)})},
	})
	if err != nil {
		return err
	}
	w.counts[value], w.revisions[value] = version, 0
	if response.Succeeded {
		w.revisions[value] = response.Header.Revision
	}
	return nil
}

func (l *load) awaitProgress(members ...*harness.Member) {
	l.t.Helper()
	goals := map[*writer]int64{}
	for _, w := range l.writers {
		if slices.Contains(members, w.member) {
			goals[w] = w.acknowledged.Load() + progressWrites
		}
	}
	harness.Eventually(l.t, "the writers to make progress", func() error {
		for w, goal := range goals {
			if w.acknowledged.Load() < goal {
				return fmt.Errorf("%s on %s is stuck", w.name, w.member.Name)
			}
		}
		return nil
	})
}

func (l *load) requireNoErrors(members ...*harness.Member) {
	l.t.Helper()
	for _, w := range l.writers {
		if err := w.firstError.Load(); err != nil && slices.Contains(members, w.member) {
			l.t.Errorf("%s on %s saw errors, first: %v", w.name, w.member.Name, *err)
		}
	}
}

// withdrawFrom ends the writers of a member that is gone.
func (l *load) withdrawFrom(m *harness.Member) {
	for _, w := range l.writers {
		if w.member == m {
			w.retire()
		}
	}
}

func (l *load) stop() {
	l.stopped.Store(true)
	l.running.Wait()
}

// verify stops the load and checks every member against it. Writers on the undisturbed members
// must have seen no error.
func (l *load) verify(c *harness.Cluster, undisturbed ...*harness.Member) {
	t := l.t
	t.Helper()
	l.stop()
	// A write that ended in an error may still land, so the checks are of the store as of this one.
	end := put(t, c.Members[0], "end", "end")
	upToEnd := func(m *harness.Member) []*mvccpb.Event {
		return slices.DeleteFunc(history(t, m), func(e *mvccpb.Event) bool { return e.Kv.ModRevision > end })
	}
	events := upToEnd(c.Members[0])
	byValue, latest := replay(t, events)

	l.requireNoErrors(undisturbed...)
	for _, w := range l.writers {
		for value, revision := range w.revisions {
			if got := byValue[value].GetModRevision(); got != revision {
				t.Fatalf("write %s was answered with revision %d, but the history has it at %d (0 is not at all)", value, revision, got)
			}
		}
		for value, compared := range w.counts {
			if kv := byValue[value]; kv != nil && kv.Version != compared+1 {
				t.Fatalf("write %s compared the counter with %d, but made it %d", value, compared, kv.Version)
			}
		}
	}
	for _, m := range c.Members {
		wantEqual(t, "history on "+m.Name, upToEnd(m), events)
		wantEqual(t, "keys on "+m.Name, read(t, m, &pb.RangeRequest{Key: zero, RangeEnd: zero, Revision: end}).Kvs, latest)
	}
}

// replay requires gapless revisions and versions, and no value twice. It returns each write by
// its value, and the keys that result.
func replay(t *testing.T, events []*mvccpb.Event) (byValue map[string]*mvccpb.KeyValue, latest []*mvccpb.KeyValue) {
	t.Helper()
	byValue = map[string]*mvccpb.KeyValue{}
	byKey := map[string]*mvccpb.KeyValue{}
	for i, event := range events {
		kv, key, value := event.Kv, string(event.Kv.Key), string(event.Kv.Value)
		if kv.ModRevision != int64(firstWrite+i) || kv.Version != byKey[key].GetVersion()+1 {
			t.Fatalf("got {%v} as revision %d, after {%v}", kv, firstWrite+i, byKey[key])
		}
		if first := byValue[value]; first != nil {
			t.Fatalf("write %s was applied at revision %d and again at %d", value, first.ModRevision, kv.ModRevision)
		}
		wantEqual(t, "prev_kv of write "+value, event.PrevKv, byKey[key])
		byValue[value], byKey[key] = kv, kv
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		latest = append(latest, byKey[key])
	}
	return byValue, latest
}
